"""Files as brat, Windows and git leave them."""

import pytest

import tunefork
from tests.events.samples import files, spelled, write
from tunefork.events.corpus import read_corpus
from tunefork.events.documents import Document, Span, split
from tunefork.events.standoff import written
from tunefork.runtime.errors import TuneforkError

MARKED = "A title\n\n[P RAS] {Binding binds} at {Entity its tail}.\nThen [P raf kinase] {Up rises}.\n"
CONTENT = files(MARKED, "T2 Theme:T1 Site:T3", "T5 Theme:T4")
ANN = CONTENT[".a1"] + CONTENT[".a2"]
EVENTS = ["binds(Site=its tail, Theme=RAS)", "rises(Theme=raf kinase)"]


def read_one(folder, content):
    (found,) = read_corpus(write(folder, content))
    return found


@pytest.mark.parametrize("beside", [(".a1",), (".a1", ".a2")])
def test_corrections_in_an_ann_file_replace_the_files_beside_it(tmp_path, capsys, beside):
    corrected = ANN.replace("E2\tUp:T5 Theme:T4", "E2\tUp:T5 Theme:T1")
    found = read_one(tmp_path, {suffix: CONTENT[suffix] for suffix in (".txt", *beside)} | {".ann": corrected})
    assert spelled(found.events, found.text) == [EVENTS[0], "rises(Theme=RAS)"]
    assert "read in place of the .a1 and .a2 of 'a'" in capsys.readouterr().err


def test_an_empty_ann_file_hides_no_annotations(tmp_path):
    found = read_one(tmp_path, CONTENT | {".ann": "\ufeff\r\n"})
    assert spelled(found.events, found.text) == EVENTS


def test_a_corrected_document_has_the_same_kinds_of_entities_as_the_others(tmp_path):
    write(write(tmp_path, CONTENT | {".ann": ANN}), CONTENT, "b")
    assert [[span.type for span in one.entities] for one in read_corpus(tmp_path)] == [["P", "P"]] * 2


@pytest.mark.parametrize("annotated", [("", "\n"), ("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")], ids=ascii)
@pytest.mark.parametrize("saved", [("", "\n"), ("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")], ids=ascii)
def test_a_text_whose_mark_or_line_ends_changed_after_annotating_gives_the_same_events(tmp_path, annotated, saved):
    then, now = (
        files(mark + MARKED.replace("\n", end), "T2 Theme:T1 Site:T3", "T5 Theme:T4")
        for mark, end in (annotated, saved)
    )
    found = read_one(tmp_path / "changed", {".txt": now[".txt"], ".ann": then[".a1"] + then[".a2"]})
    assert found.text == now[".txt"] and spelled(found.events, found.text) == EVENTS
    assert [one.words[1] for one in split(found)] == ["A", "RAS", "Then"]
    assert tunefork.evaluate_events(write(tmp_path / "a", then), gold=write(tmp_path / "b", now), mode="strict").f1 == 1


def test_an_edited_text_is_refused_at_its_first_span_that_does_not_fit(tmp_path):
    with pytest.raises(TuneforkError, match=r"not 'raf kinase' \(.*line 2"):
        read_one(tmp_path, CONTENT | {".txt": CONTENT[".txt"].replace("Then", "Now")})


def test_an_empty_span_and_a_column_after_the_text_are_read(tmp_path):
    found = read_one(tmp_path, {".txt": CONTENT[".txt"], ".ann": ANN.replace("\tRAS", "\tRAS\t0.9") + "T9\tP 3 3\t\n"})
    assert spelled(found.events, found.text) == EVENTS and found.entities[-1] == Span("P", 3, 3)
    assert tunefork.tune_events(tmp_path, model="gru", steps=1, out=tmp_path / "model").coverage.not_expressed == 0


@pytest.mark.parametrize(("gap", "offsets"), [("\n", "0 3;4 10"), (" \r\n  ", "0 3;8 14"), (" ", "0 10")])
def test_a_span_over_a_line_break_is_written_in_parts_and_read_back_whole(tmp_path, gap, offsets):
    text = f"raf{gap}kinase"
    line = written(Document("a", text, [Span("P", 0, len(text))], []))[0]
    assert line == f"T1\tP {offsets}\traf kinase\n"
    assert read_one(tmp_path, {".txt": text, ".ann": line}).entities == [Span("P", 0, len(text))]


def test_modifiers_are_read_from_m_and_a_lines_and_written_as_m_lines(tmp_path):
    more = "A1\tSpeculation E2\nM7\tNegation E2\nA2\tNegation E2\n"
    found = read_one(tmp_path, CONTENT | {".a2": CONTENT[".a2"] + more})
    assert [event.modifiers for event in found.events] == [(), ("Negation", "Speculation")]
    assert written(found)[1].splitlines()[-2:] == ["M1\tNegation E2", "M2\tSpeculation E2"]
