"""`--input` gives `classify`, `embed` and `score` one text in the place of a file."""

import pytest
import torch

import tunefork
from tests import tiny
from tests.language_modeling import models

TEXT = "the film was good"


def test_classify_prints_the_label_and_its_confidence(cli, classifier_folder):
    ids = tiny.word_tokenizer()(TEXT, return_tensors="pt")["input_ids"]
    best, place = tiny.classifier()(ids).logits[0].softmax(-1).max(-1)
    label, other = ("POSITIVE", "NEGATIVE") if place else ("NEGATIVE", "POSITIVE")
    words = ["classify", "--input", TEXT, "--model", classifier_folder]
    assert cli(*words).out == f"{label} (confidence {best:.3f})\n"
    assert cli(*words, "--probabilities").out.splitlines()[1:] == [
        f"  {best:.3f}  {label}",
        f"  {1 - best:.3f}  {other}",
    ]
    (row,) = cli(*words, "--json").json["output"]
    assert row == {"text": TEXT, "prediction": label, "confidence": pytest.approx(best.item(), abs=1e-4)}


def test_embed_gives_the_vector(cli, classifier_folder):
    ids = tiny.word_tokenizer()(TEXT, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        expected = tiny.classifier().distilbert(ids).last_hidden_state[0].mean(0).tolist()
    words = ["embed", "--input", TEXT, "--model", classifier_folder]
    assert cli(*words, "--json").json["output"] == [pytest.approx(expected, abs=1e-4)]
    assert f"[{expected[0]:.4f}, " in cli(*words).out


@pytest.mark.parametrize("text", [TEXT, "-5 degrees", "1 2 3", "rows.csv", '{"text": "a"}'])
def test_score_takes_any_text_as_it_is(cli, tmp_path, text):
    pair = models.causal()
    expected = models.causal_logprobs(pair, [pair["tokenizer"].bos_token_id, *pair["tokenizer"](text)["input_ids"]])
    assert tunefork.score(input=text, **pair).output == [
        {"text": text, "logprob": pytest.approx(sum(expected), abs=1e-3), "tokens": len(expected)}
    ]
    printed = cli("score", "--input", text, "--model", tiny.save(tmp_path, **pair), "--per-token").out
    assert f"{expected[0]:.2f}" in printed and f"Scored {len(expected)} tokens" in printed


@pytest.mark.parametrize("command", ["classify", "embed", "score"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        *(
            ([text], "give it with --input")
            for text in ("where is my card", "why?", "我的卡呢", "see a.com", "a " * 999)
        ),
        (["my rows.cvs"], "Did you mean 'my rows.csv'?"),
        ([], "either DATA or --input"),
        (["my rows.csv", "--input", "a"], "either DATA or --input"),
        (["--input", " "], "--input is ' '"),
        (["--input", "a", "--text", "b"], "--text is for a file"),
    ],
)
def test_a_text_in_the_place_of_the_file_and_other_wrong_calls(cli, tmp_path, monkeypatch, command, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my rows.csv").write_text("text\ngood soup\n")
    outcome = cli(command, *words, "--model", "m")
    assert outcome.code == 2 and message in outcome.err


def test_it_overrules_the_data_of_a_config_file(tmp_path):
    (tmp_path / "a.toml").write_text("data = 'missing.csv'\ntext = 'review'\nsheet = 'May'")
    assert tunefork.score(input=TEXT, config=tmp_path / "a.toml", **models.causal()).output[0]["text"] == TEXT
