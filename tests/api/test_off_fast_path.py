"""Models that leave the fast path: what the user is told, and configs that set `is_causal`."""

import json

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork import TuneforkError
from tunefork.cli.main import main
from tunefork.models.causal import CausalModel

TEXTS = ["the film was good", "bad", "i think this end was dull"]
CAUSAL, MASKED = transformers.AutoModelForCausalLM, transformers.AutoModelForMaskedLM
CLASSIFIER = transformers.AutoModelForSequenceClassification


def build(auto_class, family, **options):
    return tiny.build(auto_class, family, len(tiny.word_tokenizer()), **options)


@pytest.mark.parametrize(
    ("command", "auto_class", "family", "options", "reason"),
    [
        ("score", CAUSAL, "qwen3", {}, None),
        ("score", CAUSAL, "gpt_neox", {}, "none for gpt_neox as a causal model"),
        ("score", CAUSAL, "gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping = 30.0"),
        ("score", MASKED, "electra", {}, "none for electra as a masked model"),
        ("embed", MASKED, "bert", {"hidden_act": "mish"}, "activation is mish"),
        ("classify", CLASSIFIER, "ernie", {}, "none for ernie as an encoder"),
    ],
)
def test_one_line_and_the_json_give_the_reason(command, auto_class, family, options, reason, tmp_path, capsys):
    folder = str(tiny.save(tmp_path / "model", build(auto_class, family, **options), tiny.word_tokenizer()))
    (data := tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    assert main([command, str(data), "--out", str(tmp_path / "out.jsonl"), "--model", folder, "--json"]) == 0
    out, err = capsys.readouterr()
    lines, listed = [line for line in err.splitlines() if "fast path" in line], json.loads(out).get("off_fast_path")
    if reason is None:
        assert not lines and listed is None
    else:
        (line,), (entry,) = lines, listed
        assert folder in line and reason in line
        assert (entry["model"], entry["model_type"]) == (folder, family) and reason in entry["reason"]


def test_a_loop_of_library_calls_says_it_once_and_a_missing_cache_is_named_too(capsys):
    model = build(CAUSAL, "openai-gpt")
    for times in (1, 0):
        tunefork.generate(TEXTS, model=model, tokenizer=tiny.word_tokenizer(), max_new_tokens=2)
        err = capsys.readouterr().err
        assert err.count("none for openai-gpt") == err.count("no usable key-value cache") == times


@pytest.mark.parametrize(("family", "is_causal"), [("bert", True), ("modernbert", True), ("qwen3", False)])
def test_embeddings_follow_is_causal_as_transformers_does_for_each_text_alone(family, is_causal):
    tokenizer = tiny.word_tokenizer()
    model = build(transformers.AutoModel, family, is_causal=is_causal, pad_token_id=0)
    found = tunefork.embed(TEXTS, model=model, tokenizer=tokenizer, pooling="mean").output
    with torch.no_grad():
        expected = torch.stack([model(torch.tensor([ids]))[0][0].mean(0) for ids in tokenizer(TEXTS)["input_ids"]])
    cosines = torch.cosine_similarity(torch.from_numpy(np.asarray(found)), expected)
    assert cosines.min() > 1 - 1e-5


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_a_decoder_that_is_not_causal_samples_from_the_logits_of_its_whole_row(family):
    model, prompts = build(CAUSAL, family, is_causal=False), [[1, 9, 10], [7]]
    decoding = CausalModel(model, tiny.CPU).start(prompts, 1, 1)
    decoding.advance(torch.tensor([5, 5]))
    expected = torch.stack([model(torch.tensor([[*row, 5]])).logits[0, -1] for row in prompts])
    torch.testing.assert_close(decoding.logits, expected, rtol=1e-4, atol=1e-4)


def test_a_decoder_that_sees_the_tokens_to_predict_is_neither_scored_nor_tuned(tmp_path):
    given = {"model": build(CAUSAL, "llama", is_causal=False), "tokenizer": tiny.word_tokenizer()}
    assert tunefork.generate(TEXTS, max_new_tokens=2, **given).output
    with pytest.raises(TuneforkError, match="is_causal = False"):
        tunefork.score(TEXTS, **given)
    with pytest.raises(TuneforkError, match="is_causal = False"):
        tunefork.tune_causal(TEXTS * 4, out=tmp_path / "out", steps=1, **given)
