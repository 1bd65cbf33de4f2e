"""Several labels a row, pairs and scores, from training to export."""

import itertools
import json
import random
import re

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from scipy.special import expit
from sklearn.metrics import f1_score

import tunefork
from tests import tiny
from tests.augmentation.rows import read
from tests.augmentation.servers import chat_server, completion
from tunefork.classification.objective import LabelObjective
from tunefork.classification.several import with_thresholds
from tunefork.data.conversations import Conversation
from tunefork.data.examples import Example
from tunefork.data.turns import Turn
from tunefork.exporting.job import LEAST_TORCH
from tunefork.generation.prompts import Completion, Prompt
from tunefork.generation.rewards import Judge, ScoreReward
from tunefork.generation.sampler import Sampler
from tunefork.models.classifier import load_classifier

WORDS = {"film": "picture", "plot": "story", "cast": "actors"}
NAMES = sorted(WORDS.values())
SEVERAL = [
    {"text": f"{start} {' '.join(things)} was {word}", "tags": [WORDS[thing] for thing in things]}
    for start, word in itertools.product(["the", "i think this"], tiny.GOOD + tiny.BAD)
    for size in range(3)
    for things in itertools.combinations(WORDS, size)
]
PAIRS = [  # the label is in the second text alone
    {"asked": f"the {thing} was {word}", "said": f"i think this was {other}", "label": "ab"[other in tiny.BAD]}
    for thing, word, other in itertools.product(WORDS, ["good", "bad"], tiny.GOOD + tiny.BAD)
]
NONSENSE = ["the", "i", "think", "this", "end", "fine", "dull", "weak", "great", "bad"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    tokenizer = tiny.word_tokenizer()
    model = tiny.build(transformers.AutoModel, "bert", len(tokenizer), pad_token_id=0, initializer_range=0.05)
    return tiny.save(tmp_path_factory.mktemp("encoder"), model, tokenizer)


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    tokenizer = tiny.spelling_tokenizer()
    model = tiny.causal(vocabulary=len(tokenizer), max_position_embeddings=256)
    return tiny.save(tmp_path_factory.mktemp("generator"), model, tokenizer)


@pytest.fixture(scope="module")
def of_several(encoder, tmp_path_factory):
    return tunefork.tune_classifier(SEVERAL, model=encoder, out=tmp_path_factory.mktemp("several"))


@pytest.fixture(scope="module")
def of_pairs(encoder, tmp_path_factory):
    return tunefork.tune_classifier(PAIRS, model=encoder, pair="said", out=tmp_path_factory.mktemp("pairs"))


def column(rows, name):
    return [row[name] for row in rows]


def plain_logits(folder, *texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *texts, padding=True, truncation=True, return_tensors="pt"
    )
    return model(**inputs).logits.detach().numpy(), model.config


def with_bias(folder, bias, problem_type):
    model = tiny.classifier("bert", ["late", "rude", "lost"][: len(bias)], problem_type=problem_type)
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor(bias)
    return tiny.save(folder, model, tiny.word_tokenizer())


def test_several_labels_are_learned_and_are_the_sigmoids_of_transformers_above_the_stored_thresholds(of_several):
    texts = column(SEVERAL, "text")
    rows = tunefork.classify(texts, model=of_several.out, probabilities=True).output
    logits, config = plain_logits(of_several.out, texts)
    assert config.problem_type == "multi_label_classification"
    assert dict(zip(NAMES, config.thresholds, strict=True)) == of_several.thresholds
    np.testing.assert_allclose([[row[f"p_{name}"] for name in NAMES] for row in rows], expit(logits), atol=2e-3)
    by_hand = [list(itertools.compress(NAMES, row)) for row in expit(logits) >= config.thresholds]
    assert column(rows, "prediction") == by_hand == [sorted(row["tags"]) for row in SEVERAL]
    assert of_several.cross_validated and of_several.micro_f1 > 0.9


def test_the_f1_of_several_labels_is_scikit_learns(of_several):
    rows = [row | {"tags": "; ".join(SEVERAL[(5 * n) % 12]["tags"])} for n, row in enumerate(SEVERAL)]
    true, said = ([[name in row["tags"] for name in NAMES] for row in some] for some in (rows, SEVERAL))
    scores = tunefork.evaluate_classifier(rows, model=of_several.out, label_separator=";")
    assert scores.rows == len(rows)
    assert scores.micro_f1 == pytest.approx(f1_score(true, said, average="micro")) != 1
    assert scores.macro_f1 == pytest.approx(f1_score(true, said, average="macro"))
    assert scores.accuracy == pytest.approx(np.equal(true, said).all(1).mean())
    with pytest.raises(tunefork.TuneforkError, match='label_separator=";"'):
        tunefork.evaluate_classifier(rows, model=of_several.out)


def test_a_few_labels_that_were_never_learned_count_as_missed_and_many_are_refused(of_several):
    def with_more(*labels):
        return [row | {"tags": [*row["tags"], *labels * (n < 2)]} for n, row in enumerate(SEVERAL)]

    scores = tunefork.evaluate_classifier(with_more("rare"), model=of_several.out)
    found = sum(len(row["tags"]) for row in SEVERAL)
    assert scores.micro_f1 == pytest.approx(2 * found / (2 * found + 2)) and scores.macro_f1 == 3 / 4
    assert (scores.labels[-1].label, scores.labels[-1].rows, scores.labels[-1].recall) == ("rare", 2, 0)
    with pytest.raises(tunefork.TuneforkError, match="label_map="):
        tunefork.evaluate_classifier(with_more("rare", "other"), model=of_several.out)


def test_the_threshold_has_the_best_f1_of_all():
    rng = np.random.default_rng(0)
    true = rng.random((60, 3)) < [0.5, 0.3, 0.05]
    chances = expit(rng.normal(2 * true - 2.0)).round(2)
    shared, own = (with_thresholds(chances, true, macro=macro).thresholds for macro in (False, True))
    cuts = np.unique(chances)
    assert f1_score(true, chances >= shared, average="micro") == max(
        f1_score(true, chances >= cut, average="micro") for cut in cuts
    )
    assert f1_score(true[:, 0], chances[:, 0] >= own[0]) == max(f1_score(true[:, 0], chances[:, 0] >= c) for c in cuts)
    assert own[2] == shared[2]  # too few rows have it


def test_the_loss_of_several_labels_and_of_pairs_has_the_gradients_of_transformers():
    model, tokenizer = tiny.classifier("bert", NAMES, problem_type="multi_label_classification"), tiny.word_tokenizer()
    texts, true = (column(PAIRS[:5], "asked"), column(SEVERAL[:5], "text")), torch.eye(5)[:, :3]
    loss = model(**tokenizer(*texts, padding=True, return_tensors="pt"), labels=true).loss * true.numel()
    expected, ours = tiny.gradients(model, loss), load_classifier((model, tokenizer), tiny.CPU, [])
    model.zero_grad()
    objective = LabelObjective(ours, ours.encode(list(zip(*texts, strict=True))), true.bool(), torch.ones(5))
    visits = [type("Visit", (), {"row": row}) for row in range(5)]
    torch.testing.assert_close(objective.loss(visits, 1).total, loss.detach())
    torch.testing.assert_close(
        {name: one.grad for name, one in model.named_parameters()}, expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_whole_model_is_tuned_on_several_labels_with_every_kind_of_help(tmp_path, family):
    model = tiny.build(
        transformers.AutoModel, family, len(tiny.word_tokenizer()), pad_token_id=0, initializer_range=0.05
    )
    folder, others = tiny.save(tmp_path / "start", model, tiny.word_tokenizer()), SEVERAL[::2]
    result = tunefork.tune_classifier(
        SEVERAL,
        model=folder,
        out=tmp_path / "out",
        steps=40,
        lr=4e-3,
        eval=[row | {"text": f". {row['text']}"} for row in others],
        synthetic=[row | {"text": f": {row['text']}"} for row in others],
        unlabelled=[f"{row['text']} :" for row in others],
        labels=[{"label": "ending", "description": "the end"}],
    )
    assert (result.metric, result.labels) == ("micro F1", sorted([*NAMES, "ending"]))
    assert result.micro_f1 == pytest.approx(result.eval_after, abs=0.02) and result.micro_f1 > max(
        0.6, result.eval_before - 0.01
    )


def test_pairs_are_read_as_transformers_reads_them_and_their_columns_are_remembered(of_pairs):
    rows = [*PAIRS, {"asked": "the film was good " * 30, "said": "i think this was bad", "label": "b"}]
    found = tunefork.classify(rows, model=of_pairs.out, probabilities=True).output
    logits, _ = plain_logits(of_pairs.out, column(rows, "asked"), column(rows, "said"))
    np.testing.assert_allclose(column(found, "p_b"), expit(logits[:, 1] - logits[:, 0]), atol=2e-3)
    assert tunefork.evaluate_classifier(PAIRS, model=of_pairs.out).accuracy == 1


def test_a_classifier_refuses_rows_of_another_shape(of_pairs, of_several, tmp_path):
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)trained on pairs.*pair="):
        tunefork.classify(["the film was good"], model=of_pairs.out)
    with pytest.raises(tunefork.TuneforkError, match="trained on single texts"):
        tunefork.classify(PAIRS, pair="said", model=of_several.out)
    with pytest.raises(tunefork.TuneforkError, match="gives exactly one"):
        tunefork.evaluate_classifier(SEVERAL, model=with_bias(tmp_path, [0.0, 1.0], None))


@pytest.mark.parametrize(
    ("bias", "problem_type", "prediction"),
    [
        ([4.0, 4.0, -4.0], "multi_label_classification", ["late", "rude"]),
        ([-6.0, -8.0, -9.0], "multi_label_classification", []),
        ([3.5], "regression", 3.5),
        ([3.5, -1.0], "regression", [3.5, -1.0]),
        ([-2.0], None, -2.0),
    ],
)
def test_classify_honours_the_problem_type(tmp_path, bias, problem_type, prediction):
    (row,) = tunefork.classify(["good"], model=with_bias(tmp_path, bias, problem_type), probabilities=True).output
    assert row["prediction"] == prediction
    if problem_type == "multi_label_classification":
        assert row["p_rude"] == pytest.approx(expit(bias[1]), abs=1e-6)


def test_a_score_is_no_judge_and_a_judge_of_several_labels_gives_sigmoids(tmp_path):
    rows = [{"text": "good", "label": 0}, {"text": "bad", "label": 1}]
    with pytest.raises(tunefork.TuneforkError, match="gives a score and no label"):
        tunefork.evaluate_classifier(rows, model=with_bias(tmp_path / "score", [3.5], "regression"))
    folder = with_bias(tmp_path / "several", [-4.0, -3.0, -9.0], "multi_label_classification")
    confidence, agrees = Judge(load_classifier(folder, tiny.CPU, []), {"late": 0, "rude": 1})(["good"], ["rude"])
    assert confidence[0] == pytest.approx(expit(-3.0)) and not agrees[0]


@pytest.mark.skipif(torch.__version__ < LEAST_TORCH, reason="export needs a later torch")
def test_an_export_of_pairs_with_several_labels_gives_the_predictions_of_classify(encoder, tmp_path):
    rows = [row | {"asked": PAIRS[n % 30]["asked"]} for n, row in enumerate(SEVERAL)]
    tunefork.tune_classifier(rows, model=encoder, text="asked", pair="text", out=tmp_path / "model")
    assert tunefork.export(model=tmp_path / "model", out=tmp_path / "onnx").outputs == ["logits", "off_topic", "labels"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "onnx")
    inputs = tokenizer(column(rows, "asked"), column(rows, "text"), padding=True, return_tensors="np")
    (found,) = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx").run(["labels"], dict(inputs))
    ours = column(tunefork.classify(rows, model=tmp_path / "model").output, "prediction")
    assert [list(itertools.compress(NAMES, row)) for row in found] == ours != [[]] * len(rows)


def by_words(texts):
    return [{name: 0.9 if word in text.split() else 0.1 for word, name in WORDS.items()} for text in texts]


def about_anything(body):
    rng = random.Random(body["seed"])
    rows = [[*rng.sample(NONSENSE, 3), *rng.sample(sorted(WORDS), rng.randrange(3)), "was good"] for _ in range(10)]
    return completion("\n".join(f"- {' '.join(row)}" for row in rows))


def test_a_new_row_has_all_the_labels_of_its_source_and_no_other(encoder, tmp_path):
    rows, others = SEVERAL[:42], SEVERAL[42:]
    with chat_server() as server:
        server.answer = about_anything
        options = {"endpoint": server.url, "model": "any", "classifier": by_words, "judge_model": encoder}
        result = tunefork.augment(rows, out=tmp_path / "new.csv", eval=others, **options)
    new = [row for batch in tunefork.read_batches(result.out) for row in batch.to_pylist()]
    assert len(new) == result.rows > 30 and result.rejected["label_in_doubt"]
    for row in new:
        labels = rows[int(row["source_row"]) - 1]["tags"]
        assert json.loads(row["tags"]) == labels
        assert {name for word, name in WORDS.items() if word in row["text"].split()} == set(labels)
    assert result.eval.metric == "micro_f1" and result.eval.classifiers["words"].scores["real"].value > 0.9
    tuned = tunefork.tune_classifier(rows, model=encoder, synthetic=result.out, out=tmp_path / "tuned")
    assert (tuned.labels, tuned.synthetic_rows) == (NAMES, result.rows)


def test_the_local_writer_is_shown_other_pairs_and_then_the_first_text_alone(tmp_path, monkeypatch):
    tokenizer, prompts, sample = tiny.byte_tokenizer(), [], Sampler.sample
    monkeypatch.setattr(Sampler, "sample", lambda self, ids, *a, **k: prompts.extend(ids) or sample(self, ids, *a, **k))
    model = tiny.save(
        tmp_path / "model", tiny.causal(vocabulary=len(tokenizer), max_position_embeddings=512), tokenizer
    )

    def judge(pairs):
        return [
            {"a": float(good), "b": float(not good)} for good in (said.endswith(tuple(tiny.GOOD)) for _, said in pairs)
        ]

    options = {"model": model, "classifier": judge, "pair": "said", "steps": 1, "warm_steps": 1, "samples": 2}
    tunefork.augment(PAIRS[:6], out=tmp_path / "new.jsonl", effort=1, **options)
    *closed, first, opened = tokenizer.decode(prompts[-1], skip_special_tokens=True).split("\n")
    assert (first, opened) == ("First: the film was good", "Second:")
    assert len(closed) == 4 and all(re.fullmatch(r"Second: i think this was \w+", line) for line in closed[1::2])


def test_a_new_pair_keeps_its_first_text_and_is_judged_with_it(encoder, tmp_path):
    with chat_server() as server:
        server.answer = about_anything
        options = {"endpoint": server.url, "model": "any", "judge_model": encoder, "pair": "said", "eval": PAIRS[30:]}
        result = tunefork.augment(PAIRS[:30], out=tmp_path / "new.jsonl", effort=8, **options)
    new = read(result.out)
    assert list(new[0]) == ["asked", "said", "label", "source_row", "confidence"]
    for row, judged in zip(
        new, tunefork.classify(new, model=result.judge.folder, text="asked", pair="said").output, strict=True
    ):
        source = PAIRS[row["source_row"] - 1]
        assert (row["asked"], row["label"]) == (source["asked"], source["label"])
        assert row["said"] not in (source["asked"], source["said"])
        assert (judged["prediction"], judged["confidence"]) == (
            row["label"],
            pytest.approx(row["confidence"], abs=1e-3),
        )


@pytest.mark.parametrize("template", [None, "{% for m in messages %}{{ m.content }} : {% endfor %}"])
def test_a_reward_model_scores_the_prompt_with_its_completion(template):
    model, tokenizer = tiny.classifier("bert", ["score"]), tiny.word_tokenizer()
    tokenizer.chat_template = template
    asked, example = Conversation((Turn("user", "the film"),), "row 1"), Example(1, {}, "the film", "")
    completions = [Completion(Prompt(example, "the film", [], False, one), None, " was good") for one in (None, asked)]
    answered = (
        tokenizer("the film : was good :", add_special_tokens=False) if template else tokenizer("the film", "was good")
    )
    expected = [
        model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits.item()
        for inputs in (tokenizer("the film was good"), answered)
    ]
    found = ScoreReward(load_classifier((model, tokenizer), tiny.CPU, []))(completions, 0).rewards
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_tune_reward_pays_for_a_set_of_labels_by_its_least_sure_decision(generator, tmp_path):
    judge = with_bias(tmp_path / "judge", [2.0, -1.0, -3.0], "multi_label_classification")
    rows = [{"text": row["text"], "label": ["late", "rude"]} for row in SEVERAL[:8]]
    options = {"model": generator, "classifier": judge, "steps": 1, "max_new_tokens": 4, "samples": 2, "batch_size": 2}
    assert tunefork.tune_reward(rows, out=tmp_path / "out", **options).before.reward == pytest.approx(expit(-1.0))


def test_tune_reward_pays_by_a_score_and_needs_no_labels_for_it(generator, tmp_path):
    options = {"model": generator, "classifier": with_bias(tmp_path / "score", [3.5], None), "steps": 1}
    options |= {"max_new_tokens": 4, "samples": 2, "batch_size": 2}
    result = tunefork.tune_reward(column(SEVERAL[:8], "text"), out=tmp_path / "scored", **options)
    assert (result.before.reward, result.before.agreement) == (pytest.approx(3.5), None)
    rows = [{"text": row["text"], "label": 1} for row in SEVERAL[:8]]
    result = tunefork.tune_reward(rows, label="label", out=tmp_path / "labelled", **options)
    assert result.before.reward == pytest.approx(expit(3.5))
