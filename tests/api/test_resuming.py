"""`--resume` for the commands that stream rows."""

import dataclasses
import errno
import os
import shutil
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
from tunefork.classification import streaming as classification
from tunefork.embedding import streaming as embedding
from tunefork.generation import streaming as generation
from tunefork.language_modeling import scorer
from tunefork.models.classifier import ModelClassifier
from tunefork.runs import resuming
from tunefork.runs.journal import Journal

TEXTS = [" ".join(row["content"] for row in tiny.ROWS[start : start + start % 5 + 1]) for start in range(40)]


def encoder():
    tokenizer = tiny.word_tokenizer()
    return {"model": tiny.build(transformers.AutoModel, "bert", len(tokenizer)), "tokenizer": tokenizer}


def speller():
    return models.masked(tokenizer=tiny.spelling_tokenizer())


CALLS = {
    "score": ("score", "out.csv", lambda: models.masked() | {"per_token": True}),
    "score masked": ("score", "out.tfrecord", lambda: models.masked() | {"method": "masked", "repeats": 9}),
    "score words": ("score", "out.csv", lambda: speller() | {"prefix": "id", "per_word": True}),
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
    monkeypatch.setattr(classification, "ROWS_AT_ONCE", 7)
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
        (other_weight, "The weights of model= have changed."),
        (other_tokens, "The tokens of tokenizer= have changed."),
        (other_case, "The tokens of tokenizer= have changed."),
        (other_row, "The rows of DATA have changed."),
        (lambda options: options.update(method="cover"), "method= was 'pll' and is now 'cover'."),
        (lambda options: options.update(limit=30), "limit= was not given and is now 30."),
        (lambda options: options.update(text="text"), "text= was not given and is now 'text'."),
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
    assert "resume=True would use" in capsys.readouterr().err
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


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: Journal.create(path, {"format_version": 99}), "format version 99"),
        (lambda path: path.write_bytes(b"something else"), "is damaged"),
        (lambda path: Journal.create(path, {"command": "score", "settings": {}}).append([[1.0]]), "`tunefork score`"),
    ],
)
def test_a_journal_that_is_not_the_commands_own_stops_only_a_resumed_run_and_stays(spoil, message, work, tmp_path):
    call = call_of("embed")
    work.stopped(call)
    (path,) = journals(tmp_path)
    spoil(path)
    content = path.read_bytes()
    with pytest.raises(TuneforkError, match=message):
        call(resume=True)
    assert call().rows == len(TEXTS) and [path.read_bytes() for path in journals(tmp_path)] == [content]


def test_a_finished_run_whose_output_is_gone_starts_again_with_any_settings(work, tmp_path):
    call = call_of("embed")
    call(resume=True)
    with pytest.raises(TuneforkError, match="max_length= was 20 and is now 9"):
        call(resume=True, max_length=9)
    (tmp_path / "here/out.npy").unlink()
    assert work.counted(lambda: call(resume=True, max_length=9))[1] == len(np.load("out.npy"))
    assert len(journals(tmp_path)) == 1


@pytest.mark.parametrize("name", ["out.csv", "page.html"])
@pytest.mark.parametrize("spoil", [lambda content: content[:-9], lambda content: content.replace(b"1", b"7")])
def test_a_finished_run_whose_file_was_cut_or_edited_writes_it_again(name, spoil, work):
    call = call_of("score", report="page.html", resume=True, limit=3)
    call()
    content = Path(name).read_bytes()
    Path(name).write_bytes(spoil(content))
    assert work.counted(call)[1] > 0 and Path(name).read_bytes() == content


def test_an_option_that_is_left_out_is_recorded_with_the_value_that_was_used(work, tmp_path):
    call = call_of("score", method="cover", resume=True, limit=3)
    call()
    assert work.counted(lambda: call(passes=7))[1] == 0
    with pytest.raises(TuneforkError, match="passes= was 7 and is now 3"):
        call(passes=3)


JUDGE = """
from pathlib import Path
def judge(texts):
    good = float(Path("share.txt").read_text())
    return [{"bad": 1 - good, "good": good} if len(text) < 9999 else None for text in texts]
"""


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("file", "content", "message"),
    [("judge.py", JUDGE.replace("9999", "99999"), "The code of model="), ("share.txt", "0.9", "The answers of")],
)
def test_an_edit_to_a_function_or_to_what_it_reads_is_noticed(file, content, message, finished, work):
    def call():
        return tunefork.classify("rows.csv", model="judge.py:judge", out="out.csv", resume=True)

    Path("judge.py").write_bytes(JUDGE.encode())
    Path("share.txt").write_bytes(b"0.1")
    call() if finished else work.stopped(call)
    before = Path(file).read_bytes()
    Path(file).write_bytes(content.encode())
    with pytest.raises(TuneforkError, match=message):
        call()
    Path(file).write_bytes(before)
    found, items = work.counted(call)
    assert (found.by_label, items) == ({"bad": len(TEXTS)}, 0 if finished else len(TEXTS) - 14)


def test_another_callable_of_the_same_name_is_noticed(work):
    def judge(share):
        return lambda texts: [share] * len(texts)

    call = call_of("classify", tokenizer=None, resume=True)
    assert call(model=judge(0.1)) == call(model=judge(0.1))
    with pytest.raises(TuneforkError, match="The answers of model="):
        call(model=judge(0.9))
    with pytest.raises(TuneforkError, match="The code of model="):
        call(model=lambda texts: [0.1 if len(text) < 99 else 0.9 for text in texts])


def test_renamed_labels_are_noticed(work):
    model = tiny.classifier()
    call = call_of("classify", model=model, resume=True)
    call()
    model.config.id2label = {number: name.upper() + "!" for number, name in model.config.id2label.items()}
    with pytest.raises(TuneforkError, match="The labels of model= have changed"):
        call()


def test_a_journal_holds_no_absolute_path(work, tmp_path):
    here = Path.cwd()
    Path("judge.py").write_bytes(b"def judge(texts): return [0.5] * len(texts)")
    options = {"model": f"{here / 'judge.py'}:judge", "out": here / "out.csv", "work_dir": here / "work"}
    result = tunefork.classify(here / "rows.csv", resume=True, **options)
    assert [tmp_path.name.encode() in path.read_bytes() for path in journals(tmp_path)] == [False]
    assert work.counted(lambda: tunefork.classify(here / "rows.csv", resume=True, **options)) == (result, 0)


@pytest.mark.parametrize(("out", "resume"), [("out.npy", True), ("out.npy", False), (None, True)])
def test_a_second_run_is_refused_while_the_first_is_at_work(out, resume, work, monkeypatch):
    call, append = call_of("embed", out=out), Journal.append

    def append_and_run_again(journal, results):
        append(journal, results)
        monkeypatch.setattr(Journal, "append", append)
        with pytest.raises(TuneforkError, match="another run is using"):
            call(resume=resume)

    monkeypatch.setattr(Journal, "append", append_and_run_again)
    assert call().rows == len(TEXTS) and Journal.append is append
    assert set(files_here()) == {"rows.csv", out or "rows.csv"}


def test_a_run_without_an_output_may_finish_beside_another_and_leaves_its_journal(work, monkeypatch, tmp_path):
    call, append = call_of("embed", out=None), Journal.append

    def append_and_run_again(journal, results):
        append(journal, results)
        monkeypatch.setattr(Journal, "append", append)
        assert call(max_length=9).rows == len(TEXTS) and journals(tmp_path) == [journal.path]

    monkeypatch.setattr(Journal, "append", append_and_run_again)
    assert call().rows == len(TEXTS) and Journal.append is append


def test_outputs_of_one_name_share_a_work_folder_without_loss(work):
    call = call_of("embed", work_dir="work", resume=True)
    work.stopped(lambda: call(out="a/out.npy"))
    left = len(TEXTS) - work.items
    call(out="b/out.npy", max_length=9)
    shutil.move("work", "moved")
    assert work.counted(lambda: call(out="a/out.npy", work_dir="moved"))[1] == left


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
    assert capsys.readouterr().err.count("no work is kept for resume=True") == 1
    assert files_here() == ["out.npy", "rows.csv"]


def test_a_run_that_soon_meets_a_wrong_input_leaves_nothing(work):
    pair = models.masked()
    torch.nn.init.constant_(pair["model"].cls.predictions.bias, torch.nan)
    with pytest.raises(TuneforkError, match="not numbers"):
        tunefork.score("rows.csv", out="out.csv", **pair)
    assert files_here() == ["rows.csv"]


def classify_and_hang(folder, model):
    """In the third part, after it has left a sign."""
    classification.ROWS_AT_ONCE, parts, probabilities = 7, [], ModelClassifier.probabilities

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
