"""Rows of --eval that are trained on, in whatever case and spacing, take no part in any figure."""

import pytest
import transformers

import tunefork
from tests import tiny
from tests.embedding.folders import plain_folder
from tunefork.data.overlap import text_key

TRAINED, OTHERS = tiny.ROWS[:24], tiny.ROWS[24:36]


def retyped(text):
    return f" {text.upper().replace(' ', '  ')}\u200b"


SHARED = [row | {"content": retyped(row["content"])} for row in TRAINED[::2]]


def test_case_width_and_white_space_make_no_other_text():
    assert text_key("很 好吃，Ｓtraße\n") == text_key("很好吃, STRASSE") != text_key("很好吃, STRASE")


def figures(tune, tmp_path, data, clean, shared, **options):
    """The result with the shared rows in --eval, after checking that it is that without them."""
    one, other = (
        tune(data, eval=rows, out=tmp_path / str(len(rows)), **options) for rows in (clean, [*clean, *shared])
    )
    timeless = {"out": None, "seconds_per_step": None}
    assert vars(one) | timeless == vars(other) | timeless
    return other


def test_a_language_model_is_measured_on_the_other_rows(tmp_path, generator_folder):
    assert figures(tunefork.tune_causal, tmp_path, TRAINED, OTHERS, SHARED, model=generator_folder, steps=1).eval_after
    nothing = tunefork.tune_causal(TRAINED, eval=SHARED, out=tmp_path / "all", model=generator_folder, steps=1)
    assert nothing.eval_after is None


def test_a_perplexity_of_training_rows_is_named_so(tmp_path, generator_folder):
    assert "training" in tunefork.tune_causal(TRAINED[:4], out=tmp_path, model=generator_folder, steps=1).metric


def test_a_reward_is_measured_on_the_other_prompts(tmp_path, generator_folder):
    options = {"reward": lambda completions: list(map(len, completions)), "steps": 1, "max_new_tokens": 2}
    result = figures(tunefork.tune_reward, tmp_path, TRAINED, OTHERS, SHARED, model=generator_folder, **options)
    assert (result.held_out, result.verdict) == (12, "no measurable gain")


def test_a_classifier_is_measured_on_the_other_rows(tmp_path):
    tokenizer, labels = tiny.byte_tokenizer(), {0: "negative", 1: "positive"}
    model = tiny.build(transformers.AutoModelForSequenceClassification, "distilbert", len(tokenizer), id2label=labels)
    model = tiny.save(tmp_path / "cased", model, tokenizer)
    result = figures(tunefork.tune_classifier, tmp_path, TRAINED, OTHERS, SHARED, model=model, steps=1)
    assert result.measured_rows == 12


@pytest.mark.parametrize("task", ["similarity", "retrieval"])
def test_vectors_are_measured_on_the_other_pairs(tmp_path, task):
    texts = [row["content"] for row in tiny.ROWS]
    pairs = [{"query": texts[n], "code": texts[-1 - n]} for n in range(16)]
    scored = [pair | {"score": 1 + n % 4} for n, pair in enumerate(pairs)]
    clean = scored[8:] + [pair | {"query": "", "code": retyped(pair["code"])} for pair in scored[:4]]
    shared = [pair | {"query": retyped(pair["query"]), "code": retyped(pair["code"])} for pair in scored[:4]]
    options = {"model": plain_folder(tmp_path / "model"), "pair": "code", "steps": 1, "eval_task": task}
    assert figures(tunefork.tune_contrastive, tmp_path, pairs[:8], clean, shared, **options).eval_after
