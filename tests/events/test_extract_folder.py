"""`extract` replaces and deletes only what it wrote in its folder."""

import json
import os
import shutil
from pathlib import Path

import pytest

import tunefork
from tests.events.samples import EXAMPLES
from tunefork import TuneforkError
from tunefork.events.extractor import Extractor

DEV, RECORD = EXAMPLES / "dev", ".tunefork-extract.json"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "found"


@pytest.fixture
def extract(trained, out):
    return lambda docs=DEV, **options: tunefork.extract(docs, **{"model": trained.out, "out": out} | options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def refused(extract, out, monkeypatch, **options):
    """The message of a run that must end before its model works, and change nothing."""
    before = contents(out)
    with monkeypatch.context() as patch, pytest.raises(TuneforkError) as caught:
        patch.setattr(Extractor, "extract", lambda *_: pytest.fail("the model ran"))
        extract(**options)
    assert contents(out) == before
    return str(caught.value)


@pytest.mark.parametrize("format", ["a2", "ann"])
@pytest.mark.parametrize("names", [["oxygen.a2", "growth.ann"], ["oxygen.txt", "events.jsonl", "events.html"]])
def test_corrected_and_added_files_are_refused_by_name(names, format, extract, out, monkeypatch):
    extract()
    for name in names:
        (out / name).write_bytes(b"corrected by hand")
    message = refused(extract, out, monkeypatch, format=format)
    assert all(name in message for name in names) and "oxygen.a1" not in message


def test_it_runs_again_on_its_own_files_and_leaves_unrelated_ones(extract, out):
    out.mkdir()
    for name in ("notes.txt", "tunefork.json", "plot.html"):
        (out / name).write_bytes(b"mine")
    result, first = extract(), contents(out)
    (out / "growth.a2").unlink()
    assert extract() == result and contents(out) == first
    extract(format="ann")
    assert {"oxygen.ann", "oxygen.a1", "oxygen.a2"} & contents(out).keys() == {"oxygen.ann"}
    assert list(contents(out).values()).count(b"mine") == 3


def test_a_folder_without_a_record_may_hold_corrections_and_is_refused(extract, out, monkeypatch):
    extract()
    (out / RECORD).unlink()
    assert "'oxygen.a2'" in refused(extract, out, monkeypatch)


@pytest.mark.parametrize(("content", "message"), [(b"{", "is damaged"), (b'{"format_version": 9}', "version 9")])
def test_a_record_that_cannot_be_read_is_refused(content, message, extract, out, monkeypatch):
    extract()
    (out / RECORD).write_bytes(content)
    assert message in refused(extract, out, monkeypatch)


def test_the_record_holds_no_text_and_no_path_and_the_folder_can_move(extract, out, tmp_path):
    extract()
    record = (out / RECORD).read_text(encoding="utf-8")
    assert json.loads(record)["files"].keys() == contents(out).keys() - {RECORD}
    assert not any(part in record for part in ("/", "\\", "VEGFA"))
    moved = shutil.move(out, tmp_path / "moved")
    assert extract(out=moved).documents == tunefork.evaluate_events(moved, gold=DEV).documents == 2


def test_documents_are_added_to_a_folder_only_by_the_same_model(extract, out, monkeypatch, tmp_path):
    other = tunefork.tune_events(DEV, model="gru", steps=0, out=tmp_path / "other").out
    extract(DEV / "growth.txt")
    assert "'growth'" in refused(extract, out, monkeypatch, docs=DEV / "oxygen.txt", model=other)
    extract(DEV / "oxygen.txt")
    assert {"growth.a2", "oxygen.a2"} <= contents(out).keys()
    assert extract(model=other).documents == 2


def test_a_second_run_on_the_folder_is_refused_while_the_first_is_at_work(extract, monkeypatch):
    work = Extractor.extract

    def work_and_run_again(self, documents):
        with pytest.raises(TuneforkError, match="another run is using"):
            extract()
        return work(self, documents)

    monkeypatch.setattr(Extractor, "extract", work_and_run_again)
    assert extract().documents == 2


@pytest.mark.parametrize("earlier", [False, True])
def test_it_runs_again_on_the_folder_as_a_kill_before_any_rename_or_delete_leaves_it(
    earlier, extract, out, tmp_path, monkeypatch
):
    if earlier:
        extract(DEV / "oxygen.txt", format="ann", find_entities=True)
    states = []

    def copied_first(action):
        def act(path, *args, **options):
            if Path(path).is_relative_to(out):
                no_lock = shutil.ignore_patterns("*.lock")  # Windows cannot read it
                states.append(shutil.copytree(out, tmp_path / f"state-{len(states)}", ignore=no_lock))
            return action(path, *args, **options)

        return act

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copied_first(os.replace))
        patch.setattr(os, "unlink", copied_first(os.unlink))
        extract(DEV / "oxygen.txt")
    assert len(states) > 5
    for state in states:
        extract(DEV / "oxygen.txt", out=state)
        assert {name: content for name, content in contents(state).items() if ".partial" not in name} == contents(out)
