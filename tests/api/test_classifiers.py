import signal

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import tunefork
from tests import tiny
from tunefork.classification import tuning
from tunefork.classification.averaging import add_averaging
from tunefork.classification.objective import LabelObjective
from tunefork.classification.rows import Rows
from tunefork.models.classifier import ModelClassifier
from tunefork.models.families.record import family_of

TEXTS = [row["content"] for row in tiny.ROWS]
LABELS = [row["label"] for row in tiny.ROWS]


def twins(rows, column="content"):
    """The texts with one token more, since rows of --eval that are trained on are left out."""
    return [row | {column: row[column] + " ."} for row in rows]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    def folder(family="bert"):
        tokenizer = tiny.word_tokenizer()
        model = tiny.build(transformers.AutoModel, family, len(tokenizer), pad_token_id=0, initializer_range=0.05)
        return tiny.save(tmp_path_factory.mktemp(family), model, tokenizer)

    return folder


def in_transformers(folder, texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        found = model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits.softmax(-1)
    return [model.config.id2label[int(number)] for number in found.argmax(-1)], found.max(-1).values.numpy()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ["bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet"]),
        ("bert", {"steps": 12, "lr": 1e-3}),
        ("distilbert", {"steps": 12, "lora": 2}),
        ("electra", {"steps": 40, "lr": 3e-3}),
        ("gpt2", {"steps": 40, "lr": 3e-3}),
    ],
)
def test_a_classifier_learns_its_rows_and_answers_the_same_in_transformers(
    encoder, tmp_path, monkeypatch, family, options
):
    monkeypatch.setattr(Rows, "with_clean_eval", lambda rows, _: rows)  # so that the step which fits them is kept
    held_out = {"eval": tiny.ROWS} if options else {}
    tunefork.tune_classifier(tiny.ROWS, model=encoder(family), out=tmp_path, precision="fp32", **options, **held_out)
    rows = tunefork.classify(TEXTS, model=tmp_path).output
    predictions, confidences = in_transformers(tmp_path, TEXTS)
    assert [row["prediction"] for row in rows] == predictions == LABELS
    np.testing.assert_allclose([row["confidence"] for row in rows], confidences, atol=2e-3)


def test_the_added_layer_hands_the_mean_of_all_states_to_the_first_token():
    model, rows = tiny.classifier("bert"), [[2, 9, 14, 3], [2, 20, 11, 17, 25, 3], [2, 8, 3]]
    with torch.no_grad():
        means = torch.stack([model.bert(torch.tensor([row])).last_hidden_state[0].mean(0) for row in rows])
        add_averaging(model, family_of(model.config), rows, tiny.CPU, first_token=False)
        firsts = torch.stack([model.bert(torch.tensor([row])).last_hidden_state[0, 0] for row in rows])
    torch.testing.assert_close(firsts, torch.layer_norm(means - means.mean(0), [32]), atol=0.08, rtol=0)


def test_tuning_the_whole_model_learns_what_the_head_alone_cannot(encoder, tmp_path):
    rows = [
        {"text": f"{word} {thing}", "label": (word in tiny.GOOD) == (thing in ("film", "plot"))}
        for word in tiny.GOOD + tiny.BAD
        for thing in ["film", "plot", "cast", "end"]
    ]
    options = {"steps": 120, "lr": 3e-3, "batch_size": 24, "precision": "fp32", "train_embeddings": True}
    result = tunefork.tune_classifier(rows, model=encoder(), out=tmp_path, eval=twins(rows, "text"), **options)
    assert result.eval_before < 0.9 < result.eval_after == result.accuracy


def test_the_reported_accuracy_is_on_rows_that_the_head_did_not_see(encoder, tmp_path):
    chance = np.random.default_rng(0)
    words = sorted({word for text in TEXTS for word in text.split()})
    rows = [{"text": " ".join(chance.choice(words, 6)), "label": number % 3} for number in range(60)]
    result = tunefork.tune_classifier(rows, model=encoder(), out=tmp_path)
    assert (result.cross_validated, result.measured_rows, result.labels) == (True, 60, ["0", "1", "2"])
    assert result.accuracy < 0.5 < tunefork.evaluate_classifier(rows, model=tmp_path).accuracy + 0.05


def test_the_head_is_the_same_in_either_precision(encoder, tmp_path):
    for precision in ("fp32", "bf16"):
        tunefork.tune_classifier(tiny.ROWS, model=encoder(), out=tmp_path / precision, precision=precision)
    torch.testing.assert_close(*(load_file(file) for file in tmp_path.glob("*/model.safetensors")), atol=0, rtol=0)


def test_the_head_does_not_hang_on_how_a_processor_rounds(tmp_path):
    """A solver that stops short of the optimum turns changes in the last bit into ones of 0.1 %."""
    tokenizer, heads = tiny.word_tokenizer(), []
    model = tiny.build(transformers.AutoModelForMaskedLM, "electra", len(tokenizer), num_hidden_layers=1).electra
    for run in range(4):
        for weight in model.parameters():
            weight.data.mul_(1 + 1e-7 * torch.randn_like(weight))
        tunefork.tune_classifier(tiny.ROWS, model=model, tokenizer=tokenizer, out=tmp_path / str(run))
        heads.append(load_file(tmp_path / str(run) / "model.safetensors")["classifier.out_proj.weight"])
    torch.testing.assert_close(heads[1:], heads[:1] * 3, rtol=0, atol=1e-4)


def test_a_run_measures_with_the_logits_of_the_model_that_it_saves(encoder, tmp_path, monkeypatch, auto_precision):
    seen, logits = [], ModelClassifier.logits
    monkeypatch.setattr(ModelClassifier, "logits", lambda *given: seen.append(logits(*given)) or seen[-1])
    result = tunefork.tune_classifier(tiny.ROWS, model=encoder(), out=tmp_path, eval=twins(tiny.ROWS), steps=2, lr=1e-3)
    measured = seen[-1]
    assert (
        tunefork.evaluate_classifier(twins(tiny.ROWS), model=tmp_path).accuracy == result.accuracy == result.eval_after
    )
    torch.testing.assert_close(measured.sort(0).values, seen[-1].sort(0).values, rtol=1e-4, atol=1e-4)


def test_balance_gives_a_rare_label_the_weight_of_a_common_one(encoder, tmp_path):
    rows = [{"text": text, "label": label} for text in TEXTS[:8] for label in ["rare", "common", "common", "common"]]
    for balance, share in [(False, 0.25), (True, 0.5)]:
        tunefork.tune_classifier(rows, model=encoder(), out=tmp_path / str(balance), balance=balance)
        found = tunefork.classify(TEXTS[:8], model=tmp_path / str(balance), probabilities=True).output
        assert [row["p_rare"] for row in found] == pytest.approx([share] * 8, abs=0.02)


def test_a_classifier_of_the_same_labels_keeps_its_head_and_any_other_gets_a_new_one(classifier_folder, tmp_path):
    kept = tunefork.tune_classifier(tiny.ROWS, model=classifier_folder, out=tmp_path / "kept", steps=0)
    assert kept.labels == ["NEGATIVE", "POSITIVE"]
    assert in_transformers(tmp_path / "kept", TEXTS)[0] == in_transformers(classifier_folder, TEXTS)[0]
    things = [{"text": text, "label": text.split()[-3]} for text in TEXTS]
    other = tunefork.tune_classifier(things, model=classifier_folder, out=tmp_path / "other")
    assert other.labels == ["cast", "end", "film", "plot"]


def test_a_model_in_memory_without_a_trained_head_gets_a_fitted_one(encoder, classifier_folder, tmp_path):
    names = {0: "negative", 1: "positive"}
    random_head = transformers.AutoModelForSequenceClassification.from_pretrained(encoder(), id2label=names)
    before = {name: weight.clone() for name, weight in random_head.state_dict().items()}
    for name, model in [("random", random_head), ("body", transformers.AutoModel.from_pretrained(classifier_folder))]:
        assert tunefork.tune_classifier(tiny.ROWS, model=model, out=tmp_path / name).cross_validated
    assert in_transformers(tmp_path / "random", TEXTS)[0] == LABELS
    torch.testing.assert_close(random_head.state_dict(), before, atol=0, rtol=0)


def test_a_label_of_one_row_leaves_the_others_confident(encoder, tmp_path):
    rows = [*tiny.ROWS, {"content": "很好吃", "label": "rare"}]
    tunefork.tune_classifier(rows, model=encoder(), out=tmp_path, balance=True)
    assert in_transformers(tmp_path, TEXTS)[1].min() > 0.9


@pytest.mark.parametrize(("balance", "share"), [(False, 0.02), (True, 0.5)])
def test_a_head_fitted_to_a_sample_knows_a_rare_label_and_its_share(encoder, tmp_path, monkeypatch, balance, share):
    monkeypatch.setattr(tuning, "MOST_HEAD_ROWS", 20)
    rows = [{"text": text, "label": label} for text in TEXTS[:2] for label in ["rare", *["common"] * 49]]
    options = {"steps": 1, "lr": 1e-9, "eval": twins(rows, "text"), "balance": balance, "precision": "fp32"}
    tunefork.tune_classifier(rows, model=encoder(), out=tmp_path, **options)
    found = [row["p_rare"] for row in tunefork.classify(TEXTS[:2], model=tmp_path, probabilities=True).output]
    odds = np.log(found) - np.log1p(-np.array(found))
    # Calibration may sharpen the logits by a factor from a half on; a label that was never seen gets far lower odds.
    assert odds == pytest.approx([np.log(share / (1 - share))] * 2, rel=0.55, abs=0.05)


def test_rows_of_ids_are_classified_as_their_texts_however_they_are_framed_or_padded(classifier_folder):
    texts, tokenizer = [*TEXTS[:2], "good " * 100], tiny.word_tokenizer()
    expected = [row["confidence"] for row in tunefork.classify(texts, model=classifier_folder).output]
    for options in [{}, {"add_special_tokens": False}, {"padding": True}]:
        rows = [{"input_ids": ids} for ids in tokenizer(texts, **options)["input_ids"]]
        found = tunefork.classify(rows, model=classifier_folder).output
        assert [row["confidence"] for row in found] == pytest.approx(expected, abs=1e-5)


def test_training_skips_empty_rows_of_ids_and_refuses_pairs(encoder, tmp_path):
    tokenizer = tiny.word_tokenizer()
    rows = [{**tokenizer(text), "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
    empty = {name: [] for name in rows[0]} | {"label": "positive"}
    assert tunefork.tune_classifier([*rows, empty], model=encoder(), out=tmp_path).skipped == 1
    assert in_transformers(tmp_path, TEXTS)[0] == LABELS
    with pytest.raises(tunefork.TuneforkError, match="marks a pair of texts"):
        tunefork.classify([dict(tokenizer("good", "bad"))], model=tmp_path)


def test_an_interrupted_run_resumes_to_the_same_weights(encoder, tmp_path, monkeypatch, auto_precision):
    options = {"model": encoder(), "steps": 6, "lr": 1e-3, "batch_size": 8, "eval_every": 2}
    tunefork.tune_classifier(tiny.ROWS, out=tmp_path / "whole", **options)
    loss = LabelObjective.loss

    def stopping(self, visits, step):
        if step == 3:
            signal.raise_signal(signal.SIGINT)
        return loss(self, visits, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LabelObjective, "loss", stopping)
        tunefork.tune_classifier(tiny.ROWS, out=tmp_path / "parts", **options)
    tunefork.tune_classifier(tiny.ROWS, out=tmp_path / "parts", resume=True, **options)
    whole, parts = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"text": text, "label": "same"} for text in TEXTS], {}, "at least two labels"),
        ([{"text": text, "label": n} for n, text in enumerate(TEXTS)], {}, "48 different values in 48 rows"),
        (tiny.ROWS, {"eval": [{"text": "good", "label": "neutral"}]}, "'neutral' .* row 1"),
        (tiny.ROWS, {"lora": 4}, "lora= has no effect"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(encoder, tmp_path, rows, options, message):
    with pytest.raises(tunefork.TuneforkError, match=message):
        tunefork.tune_classifier(rows, model=encoder(), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def says_its_text(texts):
    return [{label: 0.8 if label == text else 0.1 for label in "abc"} for text in texts]


def test_the_scores_are_those_worked_out_on_paper():
    pairs = [("a", "a")] * 3 + [("a", "b")] + [("b", "b")] * 2 + [("c", "a"), ("c", "b")]
    rows = [{"text": said, "label": true} for true, said in pairs]
    scores = tunefork.evaluate_classifier(rows, text="text", model=says_its_text)
    assert (scores.rows, scores.accuracy) == (8, 5 / 8)
    assert scores.macro_f1 == pytest.approx((3 / 4 + 2 / 3 + 0) / 3)
    assert scores.confusion == {"a": {"a": 3, "b": 1}, "b": {"b": 2}, "c": {"a": 1, "b": 1}}
    assert [(one.precision, one.recall) for one in scores.labels] == [(3 / 4, 3 / 4), (1 / 2, 1), (0, 0)]
    assert scores.interval == pytest.approx((0.306, 0.863), abs=1e-3)


def test_classify_keeps_every_row_in_order_also_those_without_text():
    rows = [{"id": number, "text": text} for number, text in enumerate(["b", "", "a"])]
    result = tunefork.classify(rows, model=says_its_text)
    assert [(row["id"], row["prediction"], row["confidence"]) for row in result.output] == [
        (0, "b", 0.8),
        (1, None, None),
        (2, "a", 0.8),
    ]
    assert (result.rows, result.empty, result.by_label) == (3, 1, {"a": 1, "b": 1})


def test_the_three_commands_print_their_results(cli, encoder, tmp_path):
    data, model = tmp_path / "rows.csv", tmp_path / "model"
    tunefork.write_rows(data, [row | {"label": f"[/{row['label']}]"} for row in tiny.ROWS])
    words = ["tune", "classifier", data, "--model", encoder(), "--out", model]
    assert {"steps", "seconds_per_step", "loss"} <= set(cli(*words, "--json").json)
    assert "cross-validation" in cli(*words, "--resume").out
    assert cli("classify", data, "--model", model, "--out", tmp_path / "out.csv", "--json").json["rows"] == 48
    assert "[/positive]" in cli("classify", data, "--model", model).out
    assert cli("evaluate", "classifier", data, "--model", model, "--json").json["accuracy"] == 1
    assert "[/negative]" in cli("evaluate", "classifier", data, "--model", model).out
