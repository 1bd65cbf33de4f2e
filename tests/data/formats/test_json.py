import json

import pyarrow as pa
import pytest

from tunefork import TuneforkError
from tunefork.data.formats import json as json_format

ROWS = [{"text": 'Le café, ["x"]', "label": 1}, {"text": "很好\u2028🎨", "label": 0}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SAVED_AGAIN = {
    "lines": "\n".join(LINES),
    "windows lines": "\ufeff" + "\r\n".join(LINES) + "\r\n",
    "utf-16": "\n".join(LINES).encode("utf-16"),
    "lines with commas": ",\n".join(LINES),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=1),
    "array with a last comma": f"[{','.join(LINES)},\n]",
}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_rows_are_the_same_however_they_were_saved(rows_of, name, way):
    assert rows_of(name, SAVED_AGAIN[way]) == ROWS


@pytest.mark.parametrize("block", [1, 2, 3, 7])
@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_it_does_not_matter_where_a_block_ends(table_of, monkeypatch, block, way):
    monkeypatch.setattr(json_format, "_BLOCK", block)
    table = table_of("a.json", SAVED_AGAIN[way])
    assert (list(table.rows()), table.skipped) == (ROWS, 0)


@pytest.mark.parametrize(
    "document",
    [
        {"version": 2, "data": ROWS},
        {"text": [row["text"] for row in ROWS], "label": [1, 0]},
        {"text": {"0": ROWS[0]["text"], "1": ROWS[1]["text"]}, "label": {"0": 1, "1": 0}},
        {"columns": ["text", "label"], "index": [0, 1], "data": [list(row.values()) for row in ROWS]},
    ],
)
def test_rows_are_found_inside_one_object(rows_of, document):
    assert rows_of("a.json", json.dumps(document)) == ROWS


@pytest.mark.parametrize(
    "name, content, rows",
    [
        ("a.json", '["one", "two"]', [{"text": "one"}, {"text": "two"}]),
        ("a.json", "[[1, 2], [3]]", [{"input_ids": [1, 2]}, {"input_ids": [3]}]),
        ("a.jsonl", "[1, 2]\n[3]\n", [{"input_ids": [1, 2]}, {"input_ids": [3]}]),
        ("a.jsonl", '{"input_ids": [1, 2]}\n', [{"input_ids": [1, 2]}]),
        ("a.json", '{"input_ids": [1, 2]}\n', [{"input_ids": [1, 2]}]),
    ],
)
def test_strings_are_text_and_lists_of_integers_are_ids(rows_of, name, content, rows):
    assert rows_of(name, content) == rows


def test_empty_lines_are_counted(table_of):
    table = table_of("a.jsonl", f"\n{LINES[0]}\n \n\n{LINES[1]}\n")
    assert (list(table.rows()), table.skipped) == (ROWS, 3)


def test_a_key_or_a_type_that_comes_late_is_in_the_schema_from_the_start(table_of, capsys):
    table = table_of("a.jsonl", '{"a": 1, "b": null, "c": 1}\n' * 3000 + '{"a": 1.5, "b": [2], "c": "n/a", "d": true}')
    assert next(table.rows()) == {"a": 1, "b": None, "c": 1, "d": None}
    whole = pa.Table.from_batches(table.batches())
    assert whole.schema.types == [pa.float64(), pa.list_(pa.int64()), pa.string(), pa.bool_()]
    assert whole["c"].to_pylist()[-2:] == ["1", "n/a"]
    assert "read 'c' as text" in capsys.readouterr().err


def test_half_an_emoji_is_replaced_and_reported(rows_of, capsys):
    assert rows_of("a.jsonl", '{"text": "\\ud83c\\udfa8 cut \\ud83d"}') == [{"text": "🎨 cut \ufffd"}]
    assert "surrogates" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content, line",
    [
        ('{"a": 1}\n' * 40_000 + "{'a': 1}\n", "40,001"),
        ('{"a": 1}\n{"a": "cut', "2"),
        ('[{"a": 1},\n{"a": 2}', "2"),
        ('[{"a": 1},\n{"a": 2},', "2"),
        ('// a comment\n{"a": 1}', "1"),
    ],
    ids=range(5),
)
def test_broken_json_is_refused_with_its_line(table_of, content, line):
    with pytest.raises(TuneforkError, match=f"line {line} is not valid JSON"):
        table_of("a.json", content)
