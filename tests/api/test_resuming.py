"""`--resume` for the commands that stream rows."""

import dataclasses
import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import processes, tiny
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.api import labelled, resuming
from tunefork.data.journal import Journal
from tunefork.embedding import streaming as embedding
from tunefork.generation import streaming as generation
from tunefork.language_modeling import scorer
from tunefork.models.classifier import ModelClassifier

TEXTS = [" ".join(row["content"] for row in tiny.ROWS[start : start + start % 5 + 1]) for start in range(40)]


def encoder():
    tokenizer = tiny.word_tokenizer()
    return {"model": tiny.build(transformers.AutoModel, "bert", len(tokenizer)), "tokenizer": tokenizer}


CALLS = {
    "score": ("score", "out.csv", lambda: models.masked() | {"per_token": True}),
    "score masked": ("score", "out.tfrecord", lambda: models.masked() | {"method": "masked", "repeats": 9}),
    "compare": ("compare", "out.jsonl", lambda: models.masked() | {"against_window": 4}),
    "embed": ("embed", "out.npy", lambda: encoder() | {"max_length": 20, "normalize": True}),
    "embed tokens": ("embed", "out.parquet", lambda: encoder() | {"pooling": "tokens"}),
    "generate": ("generate", "out.csv.gz", lambda: models.causal() | {"samples": 16, "max_new_tokens": 3}),
    "classify": ("classify", "out.json", lambda: {"model": tiny.classifier(), "tokenizer": tiny.word_tokenizer()}),
}


class Work:
    """Counts the items that reach the model, and presses Ctrl-C before the call `stop_at`."""

    calls = items = 0
    stop_at = None

    def stopped(self, call, at=3):
        self.calls, self.stop_at = 0, at
        with pytest.raises(KeyboardInterrupt):
            call()
        self.stop_at = None

    def counted(self, call):
        self.items = 0
        return call(), self.items


@pytest.fixture
def work(monkeypatch, tmp_path):
    """Also cuts the work of a few rows into many parts, and moves to a folder that holds `rows.csv`."""
    watch, spread = Work(), resuming.processes.spread

    def watched(function, items):
        watch.calls += 1
        if watch.calls == watch.stop_at:
            raise KeyboardInterrupt
        watch.items += len(items)
        return spread(function, items)

    monkeypatch.setattr(resuming.processes, "spread", watched)
    monkeypatch.setattr(scorer, "BATCHES_AT_ONCE", 1)
    monkeypatch.setattr(generation, "BATCHES_AT_ONCE", 1)
    monkeypatch.setattr(embedding, "BATCHES_AT_ONCE", 0.1)
    monkeypatch.setattr(labelled, "ROWS_AT_ONCE", 7)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    tunefork.write_rows("rows.csv", [{"id": number, "text": text} for number, text in enumerate(TEXTS)])
    return watch


def call_of(name, **more):
    command, out, make = CALLS[name]
    options = make() | {"out": out} | more
    return lambda **last: getattr(tunefork, command)("rows.csv", **options | last)


def files_here():
    return sorted(path.name for path in Path().iterdir())


def journals(tmp_path):
    return sorted(tmp_path.rglob("*.journal"))


@pytest.mark.parametrize("name", CALLS)
def test_a_stopped_run_goes_on_where_it_was_and_writes_the_same_bytes(name, work, tmp_path):
    call, out = call_of(name), tmp_path / "here" / CALLS[name][1]
    expected, all_items = work.counted(call)
    assert files_here() == [out.name, "rows.csv"]
    content = out.read_bytes()
    out.unlink()

    work.items = 0
    work.stopped(call)
    work.stopped(lambda: call(resume=True), at=2)
    assert not out.exists() and 0 < work.items < all_items
    assert call(resume=True) == expected
    assert (out.read_bytes(), work.items) == (content, all_items)

    written = out.stat().st_mtime_ns
    assert work.counted(lambda: call(resume=True)) == (expected, 0)
    assert out.stat().st_mtime_ns == written
    assert [path.stat().st_size < 2000 for path in journals(tmp_path)] == [True]


def test_a_resumed_run_writes_the_report_of_all_its_rows(work, tmp_path):
    call = call_of("score")
    call(report="whole.html")
    work.stopped(call)
    call(report="resumed.html", resume=True)
    assert (tmp_path / "here/resumed.html").read_bytes() == (tmp_path / "here/whole.html").read_bytes()


def test_a_run_goes_on_with_parts_of_another_size_as_on_another_device(work, monkeypatch):
    call = call_of("embed", out=None)
    expected, all_items = work.counted(call)
    work.items = 0
    work.stopped(call)
    monkeypatch.setattr(embedding, "BATCHES_AT_ONCE", 0.27)
    np.testing.assert_allclose(call(resume=True).output, expected.output, atol=1e-5)
    assert work.items == all_items


def other_weight(options):
    options["model"].bert.encoder.layer[1].output.dense.weight.data[3, 5] += 1e-3


def other_tokens(options):
    vocabulary = options["tokenizer"].get_vocab()
    swapped = {"good": vocabulary["bad"], "bad": vocabulary["good"]}
    options["tokenizer"] = transformers.BertTokenizer(vocab=vocabulary | swapped)


def other_case(options):
    options["tokenizer"] = transformers.BertTokenizer(vocab=options["tokenizer"].get_vocab(), do_lower_case=False)


def other_row(options):
    tunefork.write_rows("rows.csv", [{"id": number, "text": text} for number, text in enumerate([*TEXTS[:-1], "bad"])])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (other_weight, "The weights of --model have changed."),
        (other_tokens, "The tokens of --tokenizer have changed."),
        (other_case, "The tokens of --tokenizer have changed."),
        (other_row, "The rows of DATA have changed."),
        (lambda options: options.update(method="cover"), "--method was 'pll' and is now 'cover'."),
        (lambda options: options.update(limit=30), "--limit was not given and is now 30."),
        (lambda options: options.update(text="id"), "--text was not given and is now 'id'."),
    ],
)
def test_a_changed_run_is_refused_with_the_difference_and_loses_nothing(change, message, work, tmp_path):
    options = models.masked() | {"out": "out.csv"}
    work.stopped(lambda: tunefork.score("rows.csv", **options))
    before = {path: path.read_bytes() for path in journals(tmp_path)}
    change(options)
    with pytest.raises(TuneforkError, match="cannot resume") as caught:
        tunefork.score("rows.csv", resume=True, **options)
    assert caught.value.details[:-1] == (message,)
    assert {path: path.read_bytes() for path in journals(tmp_path)} == before != {}


def test_a_checkpoint_that_lacks_the_pooler_is_the_same_model_each_time(work, tmp_path):
    folder = tiny.save(tmp_path / "masked", **models.masked())
    call = call_of("embed", model=folder, tokenizer=None)
    work.stopped(call)
    assert 0 < work.counted(lambda: call(resume=True))[1] < len(TEXTS)


@pytest.mark.parametrize("out", [None, "out.npy"])
def test_a_look_at_the_first_rows_spares_the_work_of_a_longer_run(out, work):
    call = call_of("embed", out=out)
    work.stopped(call)
    left = len(TEXTS) - work.items
    call(limit=3)
    assert work.counted(lambda: call(resume=True))[1] == left


@pytest.mark.parametrize("limit", [None, 38])
def test_rows_in_memory_are_compared_too(limit, work):
    options = models.causal() | {"out": "out.csv", "limit": limit, "samples": 16, "max_new_tokens": 2}
    rows = [{"text": text} for text in ["", "", *TEXTS[:38]]]
    work.stopped(lambda: tunefork.generate(rows, **options))
    with pytest.raises(TuneforkError, match="rows of DATA have changed"):
        tunefork.generate([*rows[:-1], {"text": "bad"}], resume=True, **options)
    assert work.counted(lambda: tunefork.generate(rows, resume=True, **options))[1] == 38 - 16


def test_a_plain_run_starts_anew_and_spoils_an_earlier_one_only_by_finishing(work, tmp_path, capsys):
    call = call_of("embed")
    all_items = work.counted(call)[1]
    work.items = 0
    work.stopped(call, at=5)
    left = all_items - work.items
    work.stopped(call, at=2)
    assert "--resume would use" in capsys.readouterr().err
    work.stopped(lambda: call(max_length=9), at=2)
    assert work.counted(lambda: call(resume=True))[1] == left
    assert work.counted(call)[1] == all_items
    assert files_here() == ["out.npy", "rows.csv"]


@pytest.mark.parametrize("spoil", [lambda tail: tail[:-9], lambda tail: bytes(len(tail)), lambda tail: tail[::-1]])
def test_a_torn_or_damaged_end_is_computed_again(spoil, work, tmp_path):
    call = call_of("embed")
    call(out="whole.npy")
    work.stopped(call, at=4)
    (path,) = journals(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[:-200] + spoil(content[-200:]))
    work.stopped(lambda: call(resume=True), at=3)
    assert 0 < work.counted(lambda: call(resume=True))[1] < len(TEXTS) / 2
    assert np.array_equal(np.load("out.npy"), np.load("whole.npy"))


def test_a_journal_that_cannot_be_read_stops_only_a_resumed_run(work, tmp_path):
    call = call_of("embed")
    work.stopped(call)
    (path,) = journals(tmp_path)
    Journal.create(path, {"format_version": 2})
    with pytest.raises(TuneforkError, match="format version 2, not 1"):
        call(resume=True)
    path.write_bytes(b"something else")
    with pytest.raises(TuneforkError, match="is damaged"):
        call(resume=True)
    assert call().rows == len(TEXTS) and not journals(tmp_path)


def test_a_finished_run_whose_output_is_gone_starts_again_with_any_settings(work, tmp_path):
    call = call_of("embed")
    call(resume=True)
    with pytest.raises(TuneforkError, match="--max-length was 20 and is now 9"):
        call(resume=True, max_length=9)
    (tmp_path / "here/out.npy").unlink()
    assert work.counted(lambda: call(resume=True, max_length=9))[1] == len(np.load("out.npy"))
    assert len(journals(tmp_path)) == 1


@pytest.mark.parametrize(("options", "place"), [({}, "cache"), ({"work_dir": "../work"}, "work")])
def test_without_an_output_the_work_is_kept_away_from_the_data(options, place, work, tmp_path):
    call = call_of("score", out=None, **options)
    expected, all_items = work.counted(call)
    assert not journals(tmp_path)
    work.stopped(call)
    assert files_here() == ["rows.csv"] and len(journals(tmp_path / place)) == 1
    found, items = work.counted(lambda: call(resume=True))
    assert found == expected and items < all_items
    assert work.counted(lambda: call(resume=True)) == (expected, 0)


def test_a_run_needs_no_place_for_its_journal(work, tmp_path, capsys):
    (tmp_path / "cache").write_bytes(b"a file, so that nobody can write below it")
    assert call_of("score", out=None)().texts == len(TEXTS)
    assert "warning: from here on" not in capsys.readouterr().err


def test_a_run_goes_on_when_its_journal_has_no_more_room(work, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Journal, "append", full)
    assert call_of("embed")().rows == len(np.load("out.npy"))
    assert capsys.readouterr().err.count("no work is kept for --resume") == 1
    assert files_here() == ["out.npy", "rows.csv"]


def test_a_run_that_soon_meets_a_wrong_input_leaves_nothing(work):
    pair = models.masked()
    torch.nn.init.constant_(pair["model"].cls.predictions.bias, torch.nan)
    with pytest.raises(TuneforkError, match="not numbers"):
        tunefork.score("rows.csv", out="out.csv", **pair)
    assert files_here() == ["rows.csv"]


def classify_and_hang(folder, model):
    """In the third part, after it has left a sign."""
    labelled.ROWS_AT_ONCE, parts, probabilities = 7, [], ModelClassifier.probabilities

    def hanging(self, rows):
        parts.append(rows)
        if len(parts) == 3:
            (folder.parent / "hangs").touch()
            time.sleep(processes.PATIENCE)
        return probabilities(self, rows)

    ModelClassifier.probabilities = hanging
    tunefork.classify(folder / "rows.csv", model=model, out=folder / "out.csv", device="cpu")


def test_a_killed_run_leaves_no_output_and_is_resumed(work, tmp_path, classifier_folder):
    process = processes.start(classify_and_hang, tmp_path / "here", classifier_folder)
    while process.is_alive() and not (tmp_path / "hangs").exists():
        time.sleep(0.02)
    process.kill()
    process.join()
    assert "out.csv" not in files_here()
    options = {"model": classifier_folder, "device": "cpu"}
    found, items = work.counted(lambda: tunefork.classify("rows.csv", out="out.csv", resume=True, **options))
    assert items == len(TEXTS) - 14 and not list(tmp_path.rglob("*.partial"))
    assert dataclasses.replace(found, out="whole.csv") == tunefork.classify("rows.csv", out="whole.csv", **options)
    assert (tmp_path / "here/out.csv").read_bytes() == (tmp_path / "here/whole.csv").read_bytes()
