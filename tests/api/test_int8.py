import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork import TuneforkError
from tunefork.runtime import devices, int8

TEXTS = [row["content"] for row in tiny.ROWS[::7]]
needs_int8 = pytest.mark.skipif(not int8.usable(), reason="this PyTorch has no int8 products")


def scores(model, tokenizer, precision):
    rows = tunefork.score(TEXTS, model=model, tokenizer=tokenizer, device="cpu", precision=precision).output
    return np.array([row["logprob"] / row["tokens"] for row in rows])


def causal(family):
    tokenizer = tiny.byte_tokenizer()
    return tiny.causal(family, len(tokenizer)), tokenizer


def masked():
    tokenizer = tiny.word_tokenizer()
    return tiny.build(transformers.AutoModelForMaskedLM, "bert", len(tokenizer)), tokenizer


@needs_int8
@pytest.mark.parametrize("family", ["gpt2", "llama", "bert", "gpt2 with adapters"])
def test_scores_are_near_those_of_fp32_and_the_model_is_left_as_it_was(family):
    model, tokenizer = masked() if family == "bert" else causal(family.split()[0])
    model = tiny.with_lora(model) if "adapters" in family else model
    exact = scores(model, tokenizer, "fp32")
    assert 1e-4 < abs(scores(model, tokenizer, "int8") - exact).max() < 0.08
    assert (scores(model, tokenizer, "fp32") == exact).all()


@needs_int8
def test_vectors_labels_and_likeliest_continuations_are_near_those_of_fp32():
    def found(precision):
        options = {"device": "cpu", "precision": precision}
        (encoder, words), (generator, pieces) = masked(), causal("gpt2")
        vectors = tunefork.embed(TEXTS, model=encoder, tokenizer=words, **options).output
        labels = tunefork.classify(TEXTS, model=tiny.classifier(), tokenizer=words, **options).output
        texts = tunefork.generate(TEXTS, model=generator, tokenizer=pieces, top_k=1, max_new_tokens=2, **options).output
        return vectors, np.array([row["confidence"] for row in labels]), np.array([row["completion"] for row in texts])

    (vectors, confidence, texts), exact = found("int8"), found("fp32")
    assert torch.cosine_similarity(torch.tensor(vectors), torch.tensor(exact[0])).min() > 0.999
    assert 1e-6 < abs(confidence - exact[1]).max() < 0.05
    assert (texts == exact[2]).mean() > 0.7


@needs_int8
def test_a_model_without_a_fast_path_runs_in_fp32_and_says_so(capsys):
    devices._warn_once.cache_clear()
    model, tokenizer = causal("gpt_neox")
    assert (scores(model, tokenizer, "int8") == scores(model, tokenizer, "fp32")).all()
    assert capsys.readouterr().err.count("so this one runs in fp32") == 1


def test_without_the_kernel_it_runs_in_fp32_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(int8, "usable", lambda: False)
    model, tokenizer = causal("gpt2")
    assert (scores(model, tokenizer, "int8") == scores(model, tokenizer, "fp32")).all()
    assert "no int8 products" in capsys.readouterr().err


def test_training_refuses_it(tmp_path):
    with pytest.raises(TuneforkError, match="precision= is 'int8'"):
        tunefork.tune_causal(TEXTS, model=causal("gpt2")[0], out=tmp_path, precision="int8")
