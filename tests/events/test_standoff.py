import shutil
import zipfile

import pytest

from tests.events.samples import EXAMPLES, document, files, spelled, write
from tunefork.events import corpus
from tunefork.events.corpus import read_corpus
from tunefork.events.documents import split
from tunefork.events.standoff import written
from tunefork.runtime.errors import TuneforkError

NESTED = files(
    "[Protein IL-2] {Positive_regulation induces} {Binding binding} of [Protein A] and [Protein B].",
    "T2 Theme:E2 Cause:T1",
    "T3 Theme:T4 Theme2:T5",
)
EVENTS = ["binding(Theme=A, Theme=B)", "induces(Cause=IL-2, Theme=binding(Theme=A, Theme=B))"]


def read_one(folder, content, **options):
    (found,) = read_corpus(write(folder, content), **options)
    return found


def test_nested_events_are_read_in_any_order_and_written_back(tmp_path):
    first = read_one(tmp_path / "first", NESTED)
    entities, events = written(first)
    assert entities == NESTED[".a1"]
    assert events.splitlines()[2:] == [
        "E1\tBinding:T6 Theme:T4 Theme2:T5",
        "E2\tPositive_regulation:T7 Theme:E1 Cause:T1",
    ]
    again = read_one(tmp_path / "again", {".txt": first.text, ".a1": entities, ".a2": events})
    assert spelled(first.events, first.text) == spelled(again.events, again.text) == EVENTS


def test_in_a_brat_file_triggers_are_no_entities_even_when_no_event_uses_them(tmp_path):
    unused = "T8\tBinding 21 23\tof\nT9\tGrowth 26 29\tand\n"
    content = {".txt": NESTED[".txt"], ".ann": NESTED[".a1"] + NESTED[".a2"] + unused}
    found = read_one(tmp_path, content, event_types=["Growth"])
    assert [span.id for span in found.entities] == ["T1", "T4", "T5"]
    assert spelled(found.events, found.text) == EVENTS


def test_other_lines_and_discontinuous_spans_are_accepted(tmp_path):
    gapped = "T9\tProtein 0 2;24 25\tIL A\n"
    others = "R1\tfrag Arg1:T1 Arg2:T4\nA1\tLevel E1 L2\nM1\tFamily T1\nN1\tReference T1 X:1\tx\n#1\tNote T1\thi\n"
    found = read_one(tmp_path, NESTED | {".a1": NESTED[".a1"] + gapped, ".a2": NESTED[".a2"] + others})
    assert found.passed_over == dict.fromkeys("RAMN#", 1)
    assert (found.entities[-1].start, found.entities[-1].end) == (0, 25)
    assert written(found)[0].endswith(gapped)


def test_offsets_count_the_characters_of_the_file_as_it_is(tmp_path):
    content = files("Title\r\n\r\ne\u0301 很 🙂 [Protein TNF-α] {Binding binds}", "T2 Theme:T1")
    found = read_one(tmp_path, content | {".a2": "\ufeff" + content[".a2"].replace("\n", "\r\n")})
    assert found.text == content[".txt"]
    assert spelled(found.events, found.text) == ["binds(Theme=TNF-α)"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T9\tBinding 5 900\tx", "not a span of the text"),
        ("T9\tBinding 5 12\tbinds", "is 'induces', not 'binds'"),
        ("T1\tBinding 5 12\tinduces", "used twice"),
        ("T9\tBinding five", "cannot read"),
        ("what", "cannot read"),
        ("E9\tBinding:T3 Theme:T77", "no span has the id 'T77'"),
        ("E9\tBinding:T3 Theme:E9", "argument of itself"),
        ("*\tEquiv T1 T77", "no span has the id 'T77'"),
        ("M1\tNegation E77", "no event has the id 'E77'"),
        (b"T9\tBinding 5 12\t\xe9", "not UTF-8"),
    ],
)
def test_an_error_names_the_file_and_the_line(tmp_path, line, message):
    content = NESTED | {".a2": NESTED[".a2"].encode() + (line if isinstance(line, bytes) else line.encode())}
    with pytest.raises(TuneforkError, match=rf"{message}.*a\.a2, line 5"):
        read_one(tmp_path, content)


@pytest.mark.parametrize("order", [1, -1])
def test_events_nested_without_end_are_refused(order):
    chain = [f"E{n}\tBinding:T2 Theme:{f'E{n - 1}' if n else 'T1'}\n" for n in range(3000)]
    with pytest.raises(TuneforkError, match="nested more than 50 deep"):
        document("[Protein A] {Binding binds}", more="".join(chain[::order]))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_reads_like_its_folder(tmp_path, kind):
    archive = tmp_path / shutil.make_archive(tmp_path / "all", kind, EXAMPLES)
    assert [written(one) for one in read_corpus(archive / "dev")] == [
        written(one) for one in read_corpus(EXAMPLES / "dev")
    ]
    with pytest.raises(TuneforkError, match="documents in 2 folders"):
        read_corpus(archive)
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(TuneforkError, match="cannot read"):
        read_corpus(archive / "dev")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_readme_hides_no_folder_of_raw_texts_and_neither_does_an_annotated_folder(tmp_path, zipped):
    def read():
        folder = tmp_path / "all"
        return read_corpus(tmp_path / shutil.make_archive(folder, "zip", folder) if zipped else folder)

    write(tmp_path / "all", {".txt": "About these papers"}, "README")
    write(tmp_path / "all/raw", {".txt": "A paper"}, "paper")
    assert [one.name for one in read()] == ["paper"]
    write(tmp_path / "all/found", NESTED)
    with pytest.raises(TuneforkError, match="documents in 2 folders"):
        read()


def test_a_members_name_gives_a_document_no_path(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("/deep/a.txt", "text")
        archive.writestr("__MACOSX/deep/._a.txt", b"\xff")
    assert [one.name for one in read_corpus(tmp_path / "a.zip")] == ["a"]


def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(TuneforkError, match="there is no file or folder"):
        read_corpus(tmp_path / "absent")
    with pytest.raises(TuneforkError, match=r"a\.a1 has no text"):
        read_one(tmp_path, {".a1": ""})
    monkeypatch.setattr(corpus, "MOST_FILE_BYTES", 10)
    with pytest.raises(TuneforkError, match="is larger than"):
        read_one(tmp_path, NESTED)


def sentences_of(marked, **options):
    return [" ".join(sentence.words[1:-1]) for sentence in split(document(marked), **options)]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[Protein IL-2]-induced growth. It fell.", ["IL - 2 - induced growth .", "It fell ."]),
        ("We saw [Protein S. Aureus toxin]. It rose.", ["We saw S . Aureus toxin .", "It rose ."]),
        ("See Fig. 2 (e.g. A). [Protein myc] rose.", ["See Fig . 2 ( e . g . A ) .", "myc rose ."]),
        ("A title\nThe text is\nwrapped.", ["A title", "The text is wrapped ."]),
        ("anti[Protein CD3] 很好。好", ["anti CD3 很 好 。", "好"]),
        (" \n", []),
    ],
)
def test_sentences_and_words_end_where_they_should(marked, expected):
    assert sentences_of(marked) == expected


def test_a_long_sentence_is_not_cut_inside_an_entity():
    assert sentences_of("a b c [Protein d e f] g", most_words=4) == ["a b c", "d e f g"]


@pytest.mark.parametrize(
    ("arguments", "roles"),
    [
        ("Arg1:T1 Arg2:T3", ["Arg1", "Arg2"]),
        ("Arg2:T3", ["Arg2"]),
        ("Arg1:T1 Arg12:T3 Arg2:T4", ["Arg1", "Arg1", "Arg2"]),
        ("Participant:T1 Participant2:T3", ["Participant", "Participant"]),
        ("Theme:T1 Theme2:T3 Site2:T4", ["Theme", "Theme", "Site"]),
    ],
)
def test_a_number_makes_a_role_of_its_own_unless_it_counts_repeats(tmp_path, arguments, roles):
    first = read_one(tmp_path / "first", files("[P A] {Binding binds} [P B] at [P C]", f"T2 {arguments}"))
    entities, events = written(first)
    again = read_one(tmp_path / "again", {".txt": first.text, ".a1": entities, ".a2": events})
    assert [[role for role, _ in found.events[0].arguments] for found in (first, again)] == [roles, roles]
