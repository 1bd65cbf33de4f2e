import json

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tests.embedding.folders import plain_folder, sentence_folder, states
from tunefork import TuneforkError
from tunefork.training.step import Stepper

TEXTS = [row["content"] for row in tiny.ROWS]
PAIRS = [{"query": TEXTS[3 * n], "code": TEXTS[24 + (7 * n + 1) % 24]} for n in range(8)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return plain_folder(tmp_path_factory.mktemp("encoder"))


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("options", [{}, {"lora": 4, "loss": "nxn"}], ids=["whole weights", "lora"])
def test_a_few_pairs_are_learnt_and_the_saved_model_measures_as_in_training(folder, tmp_path, options, monkeypatch):
    options |= {"pair": "code", "pooling": "first", "dropout": 0, "steps": 50, "lr": 5e-3, "eval": PAIRS}
    monkeypatch.setattr("tunefork.embedding.tuning.unseen", lambda rows, *_: rows)
    result = tunefork.tune_contrastive(PAIRS, model=folder, out=tmp_path, **options)
    assert (result.metric, result.eval_after) == ("mrr", 1)
    assert result.eval_before < 0.6
    assert tunefork.evaluate_retrieval(PAIRS, model=tmp_path).mrr == 1
    assert tunefork.embed(TEXTS[:1], model=tmp_path).pooling == "first"


def test_unlabelled_texts_are_told_apart_and_a_finished_run_is_kept(folder, tmp_path, cli):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS[:16]))
    call = ["tune", "contrastive", tmp_path / "texts.txt", "--model", folder, "--out", tmp_path / "run"]
    call += ["--steps", 40, "--lr", 3e-3, "--json"]
    result = cli(*call).json
    assert result["loss"] < metrics(tmp_path / "run")[0]["loss"] / 2
    found = tunefork.embed(TEXTS[:1], model=tmp_path / "run").output[0]
    np.testing.assert_allclose(found, states(tmp_path / "run", TEXTS[0]).mean(0), atol=1e-4)
    assert "already holds a finished run" in cli(*call).err
    assert cli(*call, "--resume").json == result
    assert "--temperature was 0.1" in cli(*call, "--resume", "--temperature", 1).err
    again = cli("tune", "contrastive", "--config", tmp_path / "run/config.toml", "--out", tmp_path / "again", "--json")
    assert again.json["loss"] == result["loss"]


def test_accumulating_changes_neither_the_negatives_nor_the_dropout_masks(folder, tmp_path):
    texts = [f"{one} . {other}" for one in TEXTS[:16] for other in TEXTS[:8]]  # three chunks
    for parts in (1, 8):
        options = {"steps": 2, "batch_size": 128, "lr": 1e-3, "accumulate": parts, "precision": "fp32"}
        tunefork.tune_contrastive(texts, model=folder, out=tmp_path / str(parts), **options)
    for whole, split in zip(metrics(tmp_path / "1"), metrics(tmp_path / "8"), strict=True):
        assert (split["loss"], split["gradient_norm"]) == pytest.approx((whole["loss"], whole["gradient_norm"]), 1e-4)


def test_the_weights_with_the_best_spearman_are_saved(folder, tmp_path, auto_precision):
    scored = [(TEXTS[n], TEXTS[5 * n % 47 + 1], n % 5) for n in range(30)]
    result = tunefork.tune_contrastive(TEXTS, model=folder, out=tmp_path, steps=6, lr=0.02, eval=scored)
    best = max(result.eval_before, *(step["eval"] for step in metrics(tmp_path)))
    assert result.metric == "spearman"
    assert tunefork.evaluate_similarity(scored, model=tmp_path).spearman == pytest.approx(best)


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        ([(TEXTS[n % 48], TEXTS[n % 47], n // 160) for n in range(400)], "spearman"),
        ([(10 + n, *pair.values()) for n, pair in enumerate(PAIRS)], "mrr"),
    ],
    ids=["sorted by score", "with ids"],
)
def test_only_graded_scores_make_eval_measure_spearman(folder, tmp_path, rows, metric):
    assert tunefork.tune_contrastive(TEXTS, model=folder, out=tmp_path, steps=0, eval=rows).metric == metric


def test_a_run_on_partners_is_not_resumed_with_them_as_negatives(folder, tmp_path):
    options = {"model": folder, "out": tmp_path, "text": "query", "steps": 0, "resume": True}
    tunefork.tune_contrastive(PAIRS, pair="code", **options)
    with pytest.raises(TuneforkError, match="had other settings"):
        tunefork.tune_contrastive(PAIRS, negatives="code", **options)


def test_the_temperature_of_the_loss_is_not_listed_as_one_of_sampling(cli):
    assert "Sampling" not in cli("tune", "contrastive", "--help").out
    assert "--temperature" in cli("generate", "--help").out.partition("Sampling")[2]


def test_false_pairs_are_left_out_and_hard_negatives_join_the_loss(folder, tmp_path):
    rows = [pair | {"wrong": TEXTS[1:3] if n == 1 else None, "label": n % 2} for n, pair in enumerate(PAIRS)]
    options = {"pair": "code", "negatives": "wrong", "label": "label", "dropout": 0, "steps": 1, "precision": "fp32"}
    result = tunefork.tune_contrastive(rows, model=folder, out=tmp_path, **options)
    texts = [pair[side] for side in ("query", "code") for pair in PAIRS[1::2]] + TEXTS[1:3]
    views = torch.from_numpy(tunefork.embed(texts, model=folder).output)
    assert (result.rows, result.skipped) == (4, 4)
    assert result.loss == pytest.approx(tunefork.nce_loss(views[:8], negatives=views[8:]).item(), rel=1e-4)


def test_a_model_without_dropout_is_noticed_and_given_some(tmp_path, capsys):
    model = plain_folder(tmp_path / "model", "modernbert")
    tunefork.tune_contrastive(TEXTS, model=model, out=tmp_path / "run", steps=1)
    assert "has no dropout, so a rate of 0.1 is used" in capsys.readouterr().err
    with pytest.raises(TuneforkError, match="same vector for both views"):
        tunefork.tune_contrastive(TEXTS, model=model, out=tmp_path / "other", dropout=0)


def test_what_the_starting_folder_says_is_saved_with_the_model(tmp_path):
    pooling = {"pooling_mode": ["mean", "cls"], "include_prompt": False}
    model = {"prompts": {"any": "film : "}, "default_prompt_name": "any", "truncate_dim": 40}
    start = sentence_folder(tmp_path / "start", pooling, [("Normalize", None)], {"max_seq_length": 8}, model)
    tunefork.tune_contrastive(TEXTS, model=start, out=tmp_path / "run", steps=0)
    before, after = (tunefork.embed(TEXTS, model=folder).output for folder in (start, tmp_path / "run"))
    assert after.shape == (48, 40)
    np.testing.assert_array_equal(after, before)


def test_the_prompts_and_the_cosine_that_it_was_trained_with_are_saved_with_the_model(folder, tmp_path):
    start = sentence_folder(tmp_path / "start", {"pooling_mode": "mean"}, model={"similarity_fn_name": "dot"})
    prompts = {"prompt": "end : ", "pair_prompt": "cast : "}
    tunefork.tune_contrastive(PAIRS, model=start, out=tmp_path / "pairs", pair="code", steps=0, **prompts)
    expected = tunefork.evaluate_retrieval(PAIRS, model=folder, **prompts)
    assert tunefork.evaluate_retrieval(PAIRS, model=tmp_path / "pairs") == expected
    assert tunefork.evaluate_retrieval(PAIRS, model=folder) != expected

    tunefork.tune_contrastive(TEXTS, model=start, out=tmp_path / "texts", steps=0, prompt="end : ")
    found = tunefork.embed(["good"], model=tmp_path / "texts").output[0]
    np.testing.assert_allclose(found, states(folder, "end : good").mean(0), atol=1e-4)


def test_the_saved_tokenizer_pads_on_the_right_and_the_callers_is_unchanged(generator_folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator_folder, padding_side="left")
    tunefork.tune_contrastive(TEXTS, model=generator_folder, tokenizer=tokenizer, out=tmp_path, steps=0)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert saved(["a", "a b"], padding="max_length", max_length=4)["attention_mask"][0] == [1, 0, 0, 0]
    assert (tokenizer.padding_side, tokenizer.pad_token) == ("left", None)


def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(folder, tmp_path, monkeypatch, auto_precision):
    options = {"model": folder, "steps": 4, "batch_size": 8, "lr": 1e-2, "save_every": 2}
    tunefork.tune_contrastive(TEXTS, out=tmp_path / "whole", **options)
    step = Stepper.__call__
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "__call__", lambda *given: step(*given) if given[1] < 4 else 1 / 0)
        tunefork.tune_contrastive(TEXTS, out=tmp_path / "broken", **options)
    tunefork.tune_contrastive(TEXTS, out=tmp_path / "broken", resume=True, **options)
    np.testing.assert_array_equal(*(states(tmp_path / run, TEXTS[0]) for run in ("whole", "broken")))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["the film"] * 3, {}, "only one distinct text"),
        (TEXTS, {"batch_size": 1}, "no text has a negative"),
        (TEXTS, {"dropout": 1}, "below 1"),
        (TEXTS, {"eval": TEXTS}, "(?s)which two columns.*Call the columns of eval="),
        ([pair | {"code": "good"} for pair in PAIRS], {"pair": "code"}, "only one distinct text in 'code'"),
        (TEXTS, {"eval_every": 2}, "without eval="),
        (PAIRS, {"pair": "code", "negatives": ["code"]}, "also in negatives="),
    ],
)
def test_a_wrong_call_is_explained_before_anything_is_written(folder, tmp_path, rows, options, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.tune_contrastive(rows, model=folder, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_unlabelled_texts_move_a_raw_encoder_and_hardly_a_trained_one(folder, tmp_path):
    def moved(model, out):
        tunefork.tune_contrastive(TEXTS, model=model, out=out)
        before, after = (tunefork.embed(TEXTS, model=one, normalize=True).output for one in (model, out))
        return np.abs(before @ before.T - after @ after.T).mean()

    raw = moved(folder, tmp_path / "once")
    assert moved(tmp_path / "once", tmp_path / "twice") < raw / 50
