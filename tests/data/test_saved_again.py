"""A file in a tool's format, saved again with other line ends, encodings and letter case, gives the same rows."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table

ROWS = [
    ("le café était déjà froid à l’arrivée", "plainte"),
    ("très bonne crème brûlée, merci", "éloge"),
    ("où est passée ma dernière commande", "question"),
]


def each(line):
    return "".join(line.replace("TEXT", t).replace("NAME", n).replace("ID", str(i)) for i, (t, n) in enumerate(ROWS))


def array(item):
    return "[\n" + each(json.dumps(item, indent=1) + ",\n")[:-2] + "\n]\n"


RESULT = {"from_name": "label", "type": "choices", "value": {"choices": ["NAME"]}}
FLAT = {"text": "TEXT", "id": "ID", "label": "NAME", "annotator": 1, "annotation_id": "ID", "lead_time": 1.5}
SAMPLES = {
    "studio.json": array({"id": "ID", "annotations": [{"result": [RESULT]}], "data": {"text": "TEXT"}}),
    "studio-min.json": array(FLAT),
    "studio.csv": "annotation_id,annotator,id,label,lead_time,text\n" + each('ID,1,ID,"NAME",1.5,"TEXT"\n'),
    "doccano.jsonl": each('{"id": ID, "text": "TEXT", "label": ["NAME"], "Comments": []}\n'),
    "doccano.csv": "id,text,label,Comments\n" + each('ID,"TEXT",NAME,\n'),
    "nlu.yml": "nlu:\n" + each("- intent: NAME\n  examples: |\n    - [TEXT](all)\n"),
    "fast.txt": each("TEXT __label__NAME\n"),
    "table.md": "| text | label |\n|---|---|\n" + each("| TEXT | NAME |\n"),
}
CASES = [str, str.upper]
saving = given(
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    last=st.sampled_from([0, 1, 3]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    case=st.sampled_from(CASES),
    case_of_name=st.sampled_from(CASES),
)


def saved(text, end, last, encoding):
    return re.sub("\n", end, text.rstrip("\n") + "\n" * last).encode(encoding)


def read(path, **options):
    table = open_table(path, ReadOptions(**options))
    rows = ({name.lower(): cell for name, cell in row.items()} for row in table.rows())
    return sorted((row["text"].lower(), row["label"].lower()) for row in rows)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=30)
@saving
def test_a_file_gives_the_same_rows_however_saved(tmp_path_factory, name, end, last, encoding, case, case_of_name):
    path = tmp_path_factory.mktemp("saved") / case_of_name(name)
    path.write_bytes(saved(case(SAMPLES[name]), end, last, encoding))
    if (encoding, case) == ("cp1252", str.upper):  # a few accented capitals pass for letters of another code page
        assert any("If that is wrong, give --encoding" in note for note in open_table(path).findings.notes)
        assert read(path, encoding=encoding) == sorted(ROWS)
    else:
        assert read(path) == sorted(ROWS)


@settings(max_examples=30)
@saving
def test_so_does_a_folder_for_each_label(tmp_path_factory, end, last, encoding, case, case_of_name):
    folder = tmp_path_factory.mktemp("saved")
    for text, label in ROWS:
        (folder / case(label)).mkdir()
        (folder / case(label) / case_of_name("a.txt")).write_bytes(saved(f"{text}\n{text}", end, last, encoding))
    assert read(folder) == sorted((f"{text}\n{text}", label) for text, label in ROWS)
