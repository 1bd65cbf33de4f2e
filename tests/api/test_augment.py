import csv
import os
import random
import re
import signal
import sys
from collections import Counter
from importlib import resources
from pathlib import Path

import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tests.augmentation.rows import ROWS, judge, read
from tunefork.augmentation.novelty import is_near, word_pairs
from tunefork.augmentation.prompt import Layout
from tunefork.generation.sampler import Sampler
from tunefork.training.step import MetricsLog

QUICK = {
    "warm_steps": 25,
    "steps": 4,
    "lr": 2e-3,
    "top_p": 1.0,
    "temperature": 1.0,
    "samples": 4,
    "batch_size": 8,
    "precision": "fp32",
}


@pytest.fixture(scope="module")
def generators(tmp_path_factory):
    """Rows end with a line break in one, and with [SEP] in the other."""
    tokenizers = {"bytes": tiny.byte_tokenizer(), "words": tiny.word_tokenizer()}
    return {
        name: tiny.save(tmp_path_factory.mktemp(name), tiny.causal(vocabulary=len(tokenizer)), tokenizer)
        for name, tokenizer in tokenizers.items()
    }


@pytest.fixture
def augment(generators, tmp_path):
    def run(rows=ROWS, out="new.jsonl", model=generators["words"], classifier=judge, **options):
        return tunefork.augment(rows, out=tmp_path / out, model=model, classifier=classifier, **QUICK | options)

    return run


def test_sampling_goes_on_until_every_row_has_its_new_rows(augment):
    result = augment(per_row=2, effort=400, warm_steps=40)
    assert Counter(row["source_row"] for row in read(result.out)) == dict.fromkeys(range(1, len(ROWS) + 1), 2)
    assert (result.rows, result.shortfall) == (96, {})


@pytest.mark.parametrize(("tokens", "lr", "steps"), [("words", 0.002, 40), ("bytes", 0.005, 150)])
def test_new_rows_keep_their_labels_and_copy_nothing(augment, generators, tokens, lr, steps):
    result = augment(model=generators[tokens], lr=lr, warm_steps=steps, steps=1)
    rows = read(result.out)
    assert list(rows[0]) == ["content", "label", "source_row", "confidence"]
    assert len(rows) == result.rows == len(ROWS) - sum(result.shortfall.values()) > 10
    assert not any(re.search("[\x00-\x08\x0e-\x1f]", row["content"]) for row in rows)
    assert result.sampled == result.rows + sum(result.rejected.values())
    earlier = [word_pairs(row["content"]) for row in ROWS]
    for row in rows:
        assert row["label"] == ROWS[row["source_row"] - 1]["label"]
        assert row["confidence"] == judge([row["content"]])[0][row["label"]] >= 0.7
        assert "\n" not in row["content"] and "[SEP]" not in row["content"]
        assert not any(is_near(word_pairs(row["content"]), other) for other in earlier)
        earlier.append(word_pairs(row["content"]))


@pytest.mark.parametrize("spelling", [{"negative": 0, "positive": 1}, {"negative": "Negative", "positive": "POSITIVE"}])
def test_labels_are_written_as_the_data_has_them_and_not_as_the_generator_sees_them(augment, spelling):
    real = [row | {"label": spelling[row["label"]]} for row in ROWS]
    rows = read(augment(real, label_map={label: name for name, label in spelling.items()}, steps=0).out)
    assert {row["label"] for row in rows} == set(spelling.values())
    assert all(row["label"] == real[row["source_row"] - 1]["label"] for row in rows)


def test_a_label_that_cannot_be_written_is_a_shortfall_after_a_bounded_effort(augment, capsys):
    real = {row["content"] for row in ROWS}

    def all_new_rows_are_positive(texts):
        return [one if text in real else judge(["good"])[0] for text, one in zip(texts, judge(texts), strict=True)]

    result = augment(classifier=all_new_rows_are_positive, effort=30, steps=0)
    assert result.shortfall == {"negative": 24}
    assert result.by_label == {"positive": 24}
    assert 24 * 30 < result.sampled < 48 * 30
    assert "24 of 'negative'" in capsys.readouterr().err


def test_tuning_raises_the_share_that_passes_and_is_left_out_where_it_would_not_pay(augment, capsys):
    result = augment(warm_steps=3, steps=30, lr=3e-3, samples=8)
    assert result.after.kept > 4 / 3 * result.before.kept > 0
    few = tunefork.augment(ROWS[:12], out=f"{result.out}.csv", model=Path(result.work_dir), classifier=judge, effort=4)
    assert few.steps == 0 and few.after == few.before and "not tuned" in capsys.readouterr().err


def test_the_time_is_announced_before_a_judge_is_trained(augment, encoder, capsys, monkeypatch):
    monkeypatch.setattr("tunefork.augmentation.estimate._seconds_a_token", lambda *_: 5.0)
    augment(classifier=None, judge_model=encoder, steps=0, warm_steps=0, effort=1)
    assert re.search(
        r"(?s)this should take about [\d.,]+ (min|h).*\w=.* would shorten it.*judge's accuracy",
        capsys.readouterr().err,
    )


def test_an_output_without_rows_still_has_its_columns(augment, tmp_path):
    assert augment(out="new.csv", min_confidence=1.0, steps=0, warm_steps=0, effort=1).rows == 0
    assert (tmp_path / "new.csv").read_text(encoding="utf-8-sig").strip() == "content,label,source_row,confidence"


def test_with_input_keeps_every_column_of_the_real_rows_and_marks_the_new_ones(augment):
    real = [row | {"id": number, "confidence": "high"} for number, row in enumerate(ROWS)]
    result = augment([*real, {"content": "", "label": "positive"}], with_input=True, min_confidence=0.8)
    rows = read(result.out)
    assert [(row["id"], row["input_confidence"], row["source_row"]) for row in rows[:48]] == [
        (number, "high", None) for number in range(48)
    ]
    assert {row["confidence"] for row in rows[48:]} == {0.9}
    assert (len(rows), result.skipped) == (48 + result.rows, 1)


@pytest.mark.parametrize("lora", [None, 4])
def test_a_work_folder_gives_more_rows_without_tuning_again(augment, tmp_path, lora):
    options = {"work_dir": tmp_path / "work", "lora": lora, "lr": 0.02 if lora else 0.002, "limit": 30}
    first = augment(**options)
    log = (tmp_path / "work" / "metrics.jsonl").read_text()
    more = augment(out="more.csv", per_row=2, seed=5, **options)
    assert (tmp_path / "work" / "metrics.jsonl").read_text() == log
    assert more.after == first.after and more.rows > first.rows > 0
    assert not {row["content"] for row in read(first.out)} & {row["content"] for row in read(more.out)}
    assert augment(resume=True, **options) == first
    with pytest.raises(tunefork.TuneforkError, match="already holds a finished run"):
        augment(**options)
    with pytest.raises(tunefork.TuneforkError, match="per_row= was 2 and is now 1"):
        augment(out="more.csv", seed=5, resume=True, **options)
    unrepeated = tunefork.augment(ROWS, classifier=judge, work_dir=tmp_path / "work", out=tmp_path / "last.csv")
    assert unrepeated.after == first.after and unrepeated.rows > 0
    with pytest.raises(tunefork.TuneforkError, match="steps= was 4 and is now 5"):
        augment(out="third.csv", steps=5, **options)


@pytest.mark.parametrize("stop_at_call", [5, 10], ids=["while tuning", "while writing"])
def test_an_interrupted_run_writes_nothing_and_resumes_to_the_same_rows(augment, tmp_path, stop_at_call):
    calls = []

    def stopping(texts):
        calls.append(texts)
        if len(calls) == stop_at_call:
            signal.raise_signal(signal.SIGINT)
        return judge(texts)

    with pytest.raises(KeyboardInterrupt):
        augment(classifier=stopping)
    assert not (tmp_path / "new.jsonl").exists()
    assert read(augment(classifier=stopping, resume=True).out) == read(augment(out="whole.jsonl").out)


def test_a_run_that_chose_its_own_steps_resumes_to_the_same_rows(augment, monkeypatch):
    options, append = {"steps": None, "warm_steps": 40, "per_row": 2, "effort": 4, "batch_size": 4}, MetricsLog.append

    def stopping(log, metrics):
        append(log, metrics)
        if "kept" in metrics:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("tunefork.augmentation.writers.tuning.LOW_YIELD", 0.8)  # so that tuning comes as a surprise
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricsLog, "append", stopping)
        augment(**options)
    resumed, whole = augment(resume=True, **options), augment(out="whole.jsonl", **options)
    assert resumed.steps == 16 and resumed.after == whole.after and read(resumed.out) == read(whole.out)


def test_the_command_prints_rows_and_its_report_shows_users_text_as_text(cli, tmp_path, generator_folder):
    (tmp_path / "judge.py").write_text("from tests.augmentation.rows import judge\n", encoding="utf-8")
    data = tmp_path / "rows.csv"
    tunefork.write_rows(data, [row | {"content": f"<b>[/x] {row['content']}"} for row in ROWS])
    words = [
        "augment",
        data,
        "--out",
        tmp_path / "new.csv",
        "--model",
        generator_folder,
        "--classifier",
        f"{tmp_path / 'judge.py'}:judge",
    ]
    words += ["--warm-steps", 20, "--steps", 3, "--lr", 0.005, "--effort", 4]
    result = cli(*words, "--json").json
    assert {"rows", "sampled"} <= set(result)
    assert {"agreement", "perplexity", "distinct_2"} <= set(result["before"]) & set(result["after"])
    assert f"Report: {result['report']}" in cli(*words, "--resume").out
    page = (tmp_path / "new.csv.work" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;[/x] " in page and "<b>" not in page
    assert page.count("<svg") == 4 and "erplexity" not in page
    assert page.index("Did it help?") < page.index("What became of") < page.index("<svg")
    assert Path(result["review"]) == tmp_path / "new.csv.work" / "review.html" and 'href="review.html"' in page
    assert "http:" not in page and "https:" not in page and "src=" not in page


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    tokenizer = tiny.word_tokenizer()
    model = tiny.build(transformers.AutoModel, "bert", len(tokenizer), initializer_range=0.05)
    return tiny.save(tmp_path_factory.mktemp("encoder"), model, tokenizer)


def test_without_a_classifier_a_judge_is_trained_and_kept_for_later(augment, encoder, tmp_path, capsys):
    result = augment(classifier=None, judge_model=encoder, effort=8)
    assert result.judge.trusted and result.judge.cross_validated and result.judge.accuracy > 0.75
    assert f"the judge's accuracy is {result.judge.accuracy:.1%}" in capsys.readouterr().err
    rows = read(result.out)
    judged = tunefork.classify([row["content"] for row in rows], model=result.judge.folder).output
    assert rows and [row["prediction"] for row in judged] == [row["label"] for row in rows]
    more = tunefork.augment(ROWS, work_dir=result.work_dir, out=tmp_path / "more.csv", effort=8)
    assert more.judge == result.judge and more.rows > 0


def test_a_judge_at_chance_is_refused_and_a_weak_one_is_warned_of(augment, encoder, tmp_path, capsys, monkeypatch):
    options = {"classifier": None, "judge_model": encoder, "steps": 0, "warm_steps": 0, "effort": 1}
    with pytest.raises(tunefork.TuneforkError, match="cannot tell the labels apart"):
        augment([row | {"label": random.Random(number).choice("xy")} for number, row in enumerate(ROWS)], **options)
    assert not (tmp_path / "new.jsonl").exists()
    monkeypatch.setattr("tunefork.augmentation.judge.TRUSTED_SKILL", 1.01)
    result = augment(**options)
    assert not result.judge.trusted and "too weak to trust" in capsys.readouterr().err
    assert "too weak to trust" in Path(result.report).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "options",
    [{"label_map": "positive=negative,negative=positive"}, {"classifier": lambda texts: judge(["good"] * len(texts))}],
    ids=["inverted", "always the commonest label"],
)
def test_a_classifier_that_does_no_better_than_guessing_is_refused(augment, tmp_path, options):
    rows = [row for number, row in enumerate(ROWS) if row["label"] == "positive" or number < 12]
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)where guessing gives 50%.*label_map="):
        augment(rows, **options)
    assert not list(tmp_path.iterdir())


def test_the_judge_learns_from_descriptions_and_unlabelled_texts(augment, encoder, capsys):
    labels = [{"label": "mixed", "description": "good and bad"}]
    options = {"classifier": None, "judge_model": encoder, "steps": 0, "warm_steps": 0, "effort": 1}
    result = augment(labels=labels, unlabelled=[row["content"] for row in tiny.ROWS], **options)
    assert "of the 48 unlabelled texts" in capsys.readouterr().err
    assert result.sampled == 48 + 24 and transformers.AutoConfig.from_pretrained(result.judge.folder).num_labels == 3
    with pytest.raises(tunefork.TuneforkError, match="The rows of unlabelled= have changed"):
        augment(labels=labels, resume=True, **options)


def test_balance_fills_the_rare_label_up_to_the_common_one(augment):
    rows = [row for number, row in enumerate(ROWS) if row["label"] == "positive" or number < 30]
    result = augment(rows, balance=True, effort=200, steps=1)
    assert Counter(row["label"] for row in [*rows, *read(result.out)]) == {"positive": 24, "negative": 24}
    with pytest.raises(tunefork.TuneforkError, match="nothing to fill"):
        augment(balance=True, out="even.csv")


def test_eval_gives_a_verdict_on_rows_that_the_data_lacks_also_after_the_run(augment, encoder, tmp_path):
    options = {"judge_model": encoder, "steps": 0, "effort": 8}
    first = augment(**options)
    result = augment(eval=tiny.ROWS + ROWS[:5], resume=True, **options)
    assert first.eval is None and result.rows == first.rows
    assert (result.eval.metric, result.eval.rows, result.eval.seeds) == ("accuracy", 48, 5)
    best, words = result.eval.classifiers.values()
    alone = tunefork.tune_classifier(ROWS, model=encoder, out=tmp_path / "alone").out
    assert best.scores["real"].value == tunefork.evaluate_classifier(tiny.ROWS, model=alone).accuracy
    assert list(words.scores) == ["real", "repeated", "edited", "new"]
    assert not words.helped  # the real rows already hold every telling word
    assert best.in_words in Path(result.report).read_text(encoding="utf-8")
    with pytest.raises(tunefork.TuneforkError, match="every row of eval="):
        augment(eval=ROWS, out="other.csv", **options)


def test_eval_tries_an_edited_output_as_it_is_now_and_leaves_it_alone(augment, encoder, tmp_path):
    options = {"out": "new.csv", "judge_model": encoder, "steps": 0, "effort": 16, "per_row": 2, "resume": True}
    first, other = augment(**options), {"positive": "negative", "negative": "positive"}
    rows = [row | {"label": other[row["label"]], "confidence": None} for row in read(first.out)[1:]]
    tunefork.write_rows(tmp_path / "edited.csv", [*rows, {"content": "typed by hand", "label": "positive"}])
    edited, page = (tmp_path / "edited.csv").replace(first.out).read_bytes(), Path(first.review).read_bytes()
    result = augment(eval=tiny.ROWS, **options)
    assert result.eval.classifiers["words"].harmed and "did harm" in Path(result.report).read_text(encoding="utf-8")
    assert (Path(first.out).read_bytes(), Path(first.review).read_bytes()) == (edited, page)


def test_eval_without_new_rows_is_a_warning_and_an_output_without_labels_is_refused(augment, encoder, tmp_path, capsys):
    options = {"judge_model": encoder, "eval": tiny.ROWS, "steps": 0, "warm_steps": 0, "effort": 1}
    assert augment(min_confidence=1.0, **options).eval is None
    assert "no new rows to try" in capsys.readouterr().err
    with pytest.raises(tunefork.TuneforkError, match="would lose their labels"):
        augment(out="new.txt")
    assert not (tmp_path / "new.txt.work").exists()


def test_the_input_is_never_the_output(augment, tmp_path):
    tunefork.write_rows(tmp_path / "rows.csv", ROWS)
    with pytest.raises(tunefork.TuneforkError, match="input"):
        augment(tmp_path / "rows.csv", out="rows.csv")


def test_the_demo_ships_240_different_reviews_in_two_equal_labels():
    text = (resources.files("tunefork.augmentation") / "demo_reviews.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    assert Counter(row["label"] for row in rows) == {"positive": 120, "negative": 120}
    assert len({row["content"] for row in rows}) == 240


def test_sampling_more_runs_the_users_own_judge_and_none_that_came_with_the_folder(augment, tmp_path, monkeypatch):
    code = tmp_path / "project" / "judge.py"
    code.parent.mkdir()
    code.write_text("from tests.augmentation.rows import judge\n", encoding="utf-8")
    augment(classifier=f"{code}:judge", work_dir=code.parent / "work", steps=0, effort=1)
    assert tunefork.augment(ROWS, work_dir=code.parent / "work", out=tmp_path / "more.csv", effort=1).sampled == 48
    received = code.parent.rename(tmp_path / "received")
    (received / "judge.py").write_text("raise SystemExit('it ran')\n", encoding="utf-8")
    for options in ({"out": tmp_path / "last.csv"}, {"out": tmp_path / "more.csv", "resume": True}):
        with pytest.raises(tunefork.TuneforkError, match="never run unasked"):
            tunefork.augment(ROWS, work_dir=received / "work", **options)


def test_an_option_that_is_given_with_its_defaults_value_overrules_the_run(augment, tmp_path, monkeypatch):
    first = augment(temperature=0.7, steps=0, effort=1)
    sample, temperatures = Sampler.sample, []
    monkeypatch.setattr(Sampler, "sample", lambda s, *a: temperatures.append(s.sampling.temperature) or sample(s, *a))
    for out, options, expected in [("same.csv", {}, 0.7), ("other.csv", {"temperature": 0.8}, 0.8)]:
        temperatures.clear()
        tunefork.augment(ROWS, classifier=judge, work_dir=first.work_dir, out=tmp_path / out, effort=1, **options)
        assert set(temperatures) == {expected}
    with pytest.raises(tunefork.TuneforkError, match="batch_size= was 2 and is now 4"):
        small = augment(out="small.csv", batch_size=2, steps=0, effort=1)
        tunefork.augment(ROWS, classifier=judge, work_dir=small.work_dir, out=tmp_path / "x.csv", batch_size=4)


def test_the_rows_of_a_renamed_output_do_not_come_again_and_it_is_still_known(augment, tmp_path):
    first = augment(steps=0, effort=8)
    kept = (tmp_path / "new.jsonl").rename(tmp_path / "kept.jsonl")
    second = augment(steps=0, effort=8)
    assert first.rows > 0 < second.rows
    assert not {row["content"] for row in read(kept)} & {row["content"] for row in read(second.out)}
    assert augment(out=kept.name, work_dir=first.work_dir, steps=0, effort=8, resume=True).rows == first.rows


@pytest.mark.parametrize("state", ["new", "finished", "edited"])
def test_a_file_that_the_run_did_not_write_is_never_the_output(augment, tmp_path, state):
    options = {"work_dir": tmp_path / "work", "steps": 0, "effort": 1, "resume": True}
    if state != "new":
        augment(out="b.csv" if state == "edited" else "a.csv", **options)
    (tmp_path / "b.csv").write_bytes(b"mine\n")
    with pytest.raises(tunefork.TuneforkError, match=r"b\.csv already exists"):
        augment(out="b.csv", **options)
    assert (tmp_path / "b.csv").read_bytes() == b"mine\n"
    assert (tmp_path / "work").exists() == (state != "new")


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_work(augment, tmp_path, capsys):
    out, intrudes = tmp_path / "new.jsonl", [True]

    def intruding(texts):
        if intrudes:
            out.write_bytes(b"mine\n")
        return judge(texts)

    with pytest.raises(tunefork.TuneforkError, match="already exists"):
        augment(classifier=intruding, steps=0, effort=4)
    assert out.read_bytes() == b"mine\n"
    intrudes.clear()
    other = augment(classifier=intruding, out="other.jsonl", work_dir=f"{out}.work", steps=0, effort=4)
    assert f"going on from {other.sampled} samples" in capsys.readouterr().err


def test_a_run_that_is_killed_as_its_output_takes_its_name_writes_the_same_rows(augment, tmp_path, monkeypatch):
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", lambda old, new: sys.exit() if Path(new).suffix == ".csv" else replace(old, new))
        augment(out="new.csv", steps=0, effort=4)
    assert read(augment(out="new.csv", steps=0, effort=4).out) == read(augment(out="whole.csv", steps=0, effort=4).out)


def test_a_classifier_of_the_users_in_the_place_of_the_judge_is_kept_and_can_be_the_judge(augment, encoder, tmp_path):
    own = tmp_path / "p" / "judge"
    tunefork.tune_classifier(ROWS, model=encoder, out=own)
    (own / "notes.txt").write_bytes(b"mine")
    before = {file: file.read_bytes() for file in own.iterdir()}
    options = {"work_dir": own.parent, "steps": 0, "warm_steps": 0, "effort": 1}
    with pytest.raises(tunefork.TuneforkError, match="judge holds a run of `tunefork tune classifier`"):
        augment(classifier=None, judge_model=encoder, **options)
    assert list(own.parent.iterdir()) == [own]
    augment(classifier=own, **options)
    assert {file: file.read_bytes() for file in own.iterdir()} == before


def test_a_judge_for_other_rows_is_trained_again_and_takes_no_other_file_with_it(augment, encoder, tmp_path):
    options = {"classifier": None, "judge_model": encoder, "work_dir": tmp_path / "p", "steps": 0, "effort": 1}
    with pytest.raises(tunefork.TuneforkError, match="cannot tell the labels apart"):
        augment([row | {"label": random.Random(number).choice("xy")} for number, row in enumerate(ROWS)], **options)
    (tmp_path / "p" / "judge" / "notes.txt").write_bytes(b"mine")
    assert augment(warm_steps=0, **options).judge.measured_rows == len(ROWS)
    assert (tmp_path / "p" / "judge" / "notes.txt").read_bytes() == b"mine"
    (tmp_path / "p" / "judge" / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(tunefork.TuneforkError, match=r"judge.model\.safetensors is damaged"):
        augment(warm_steps=0, out="more.csv", **options)


def test_a_run_goes_on_with_the_layout_that_it_stored(augment, generators, tmp_path, monkeypatch):
    sample, prompts = Sampler.sample, []
    monkeypatch.setattr(Sampler, "sample", lambda self, ids, *rest: prompts.extend(ids) or sample(self, ids, *rest))
    rows = [{"text": "good", "label": "positive"}, {"text": "bad", "label": "negative"}]
    options = {"model": generators["bytes"], "work_dir": tmp_path / "work", "steps": 0, "warm_steps": 0, "effort": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Layout, "for_rows_of", lambda tokens, pairs: Layout("", "{label}: {text}", shown=1))
        augment(rows, **options)
    augment(rows, out="more.csv", **options)
    written = set(tiny.byte_tokenizer().batch_decode(prompts[-2:], skip_special_tokens=True))
    assert written == {"positive: good\npositive:", "negative: bad\nnegative:"}


def test_a_judge_is_checked_on_the_rows_that_limit_leaves_out_too(augment):
    def seldom_sure(texts):
        shares = [0.5 + row["positive"] / 2 - row["negative"] / 2 for row in judge(texts)]
        return [{"negative": 1 - share, "positive": share} for share in shares]

    undecided = [row | {"content": "the film"} for row in ROWS * 10]
    options = {"classifier": seldom_sure, "steps": 0, "warm_steps": 0, "effort": 1}
    assert augment([*ROWS * 2, *undecided], limit=2, **options).sampled


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 is not the default here"
)
def test_a_large_writer_samples_in_int8_unless_a_precision_is_named_and_samples_so_again(augment, monkeypatch, capsys):
    monkeypatch.setattr("tunefork.augmentation.writers.recipe.SMALL_MODEL", 0)
    monkeypatch.setattr("tunefork.augmentation.writers.local.ADAPTED_LAYERS", 1)
    augment(out="floats.jsonl", steps=0, warm_steps=0, effort=1)
    assert "sampling in int8" not in capsys.readouterr().err
    first = augment(precision="auto", steps=2, warm_steps=2, effort=1)
    assert "sampling in int8" in capsys.readouterr().err and first.steps == 2
    augment(out="more.jsonl", work_dir=first.work_dir, steps=2, warm_steps=2, effort=1, precision="auto")
    assert "sampling in int8" in capsys.readouterr().err
