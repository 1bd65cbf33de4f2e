"""A user's own model as the classifier, in each command that takes one."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import tunefork
from tests import tiny
from tests.api.test_augment import QUICK
from tunefork import TuneforkError
from tunefork.runs.checksums import source_checksum

TEXTS, NAMES = [row["content"] for row in tiny.ROWS], [row["label"] for row in tiny.ROWS]
NUMBERS = [int(name == "positive") for name in NAMES]
LOGITS = np.where(NUMBERS, 0.9, -0.4)  # that of a good review could pass for a probability
TABLE = pa.table({"text": TEXTS, "label": NUMBERS})


class Dense:
    def __init__(self, activation):
        self.activation = activation

    def call(self, logits):
        return {"linear": lambda x: x, "sigmoid": expit, "softmax": lambda x: softmax(x, 1)}[self.activation](logits)


class Sequential:
    """Stands in for Keras, which takes an array of objects, and neither a list nor NumPy's own strings."""

    __module__ = "keras.src.models.sequential"

    def __init__(self, activation, outputs, loss=None, weight=0.9):
        self.layers, self.outputs, self.loss, self.weight = [Dense(activation)], outputs, loss, weight

    def _flatten_layers(self):
        return [self, *self.layers]

    def get_weights(self):
        return [np.array([self.weight])]

    def call(self, texts):
        logits = np.array([[0.0, self.weight if set(tiny.GOOD) & set(text.split()) else -0.4] for text in texts])
        return self.layers[0].call(logits[:, -self.outputs :])

    __call__ = call

    def predict(self, texts, verbose="auto"):
        assert texts.dtype == object and verbose == 0
        return self(texts)


def chances(model, data=TABLE, label="1"):
    return [row[f"p_{label}"] for row in tunefork.classify(data, model=model, probabilities=True).output]


def check_every_command(model, data, folder):
    """For a model that tells the rows of `tiny` apart."""
    assert tunefork.evaluate_classifier(data, model=model).accuracy == 1
    tokenizer = tiny.word_tokenizer()
    generator = tiny.save(folder / "generator", tiny.causal(vocabulary=len(tokenizer)), tokenizer)
    shared = {"model": generator, "classifier": model, "max_new_tokens": 4}
    tuned = tunefork.tune_reward(data, out=folder / "tuned", steps=1, **shared)
    assert tuned.steps == 1 and 0 < tuned.before.reward < 1
    assert tunefork.tune_reward(data, out=folder / "tuned", resume=True, steps=1, **shared).after == tuned.after
    made = tunefork.augment(data, out=folder / "new.jsonl", model=generator, classifier=model, **QUICK | {"steps": 1})
    rows = [json.loads(line) for line in (folder / "new.jsonl").read_text(encoding="utf-8").splitlines()]
    judged = tunefork.classify([row["text"] for row in rows], model=model).output
    assert len(rows) == made.rows > 0 and [int(row["prediction"]) for row in judged] == [row["label"] for row in rows]
    assert [row["confidence"] for row in rows] == pytest.approx([row["confidence"] for row in judged], abs=1e-3)


@pytest.mark.parametrize(("activation", "outputs"), [("sigmoid", 1), ("softmax", 2), ("linear", 1), ("linear", 2)])
def test_a_keras_model_is_read_by_its_last_layer(activation, outputs):
    model = Sequential(activation, outputs)
    for given in (model, model.predict):
        np.testing.assert_allclose(chances(given), expit(LOGITS), atol=1e-6)


def test_a_keras_model_with_several_sigmoids_gives_several_labels():
    rows = tunefork.classify(["good", "bad"], model=Sequential("sigmoid", 2)).output
    assert [row["prediction"] for row in rows] == [["0", "1"], ["0"]]


def test_the_values_of_a_regression_are_not_taken_for_logits():
    with pytest.raises(TuneforkError, match="not probabilities"):
        chances(Sequential("linear", 1, loss="mse"))


def test_a_run_notices_that_a_keras_model_has_other_weights():
    first, same, other = (source_checksum("classifier", Sequential("linear", 1, weight=w)) for w in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize("words", [lambda texts: texts.astype(str), lambda texts: texts[:, 0]])
def test_a_function_may_need_an_array_or_a_column(words):
    found = chances(lambda texts: [0.75 if "good" in text else 0.25 for text in words(texts)])
    assert found == [0.75 if "good" in text else 0.25 for text in TEXTS]


def test_a_pipeline_gives_its_labels_and_probabilities_or_its_margins_as_logits():
    logistic, svm = (
        make_pipeline(CountVectorizer(), last()).fit(TEXTS, NAMES) for last in (LogisticRegression, LinearSVC)
    )
    np.testing.assert_allclose(chances(logistic, label="positive"), logistic.predict_proba(TEXTS)[:, 1], atol=1e-6)
    np.testing.assert_allclose(chances(svm, label="positive"), expit(svm.decision_function(TEXTS)), atol=1e-6)


@pytest.mark.parametrize("kind", ["keras", "pipeline"])
def test_it_serves_every_command_that_takes_a_classifier(kind, tmp_path):
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, NUMBERS)
    check_every_command(Sequential("linear", 1) if kind == "keras" else pipeline, TABLE, tmp_path)


def test_the_command_line_names_such_a_model_in_a_file(cli, tmp_path):
    (tmp_path / "own.py").write_text(
        "from tests.api.test_own_classifiers import Sequential\nmodel = Sequential('linear', 1)\nsize = 3\n"
    )
    tunefork.write_rows(tmp_path / "rows.csv", tiny.ROWS)
    words = "evaluate", "classifier", tmp_path / "rows.csv", "--json", "--label-map", "negative=0,positive=1", "--model"
    assert cli(*words, f"{tmp_path / 'own.py'}:model").json["accuracy"] == 1
    assert "cannot be called" in cli(*words, f"{tmp_path / 'own.py'}:size").err


def test_the_file_of_such_a_model_is_refused_with_the_way_to_give_it(tmp_path):
    (tmp_path / "own.keras").touch()
    with pytest.raises(TuneforkError, match=r"FILE\.py:NAME"):
        chances(tmp_path / "own.keras")


def test_an_error_inside_a_library_does_not_ask_to_fix_that_library():
    with pytest.raises(TuneforkError, match="NotFittedError") as caught:
        chances(make_pipeline(CountVectorizer(), LogisticRegression()))
    assert "Fix that code" not in str(caught.value) and "site-packages" not in str(caught.value)


def keras_model(kind):
    """One whose logit of label 1 is that of `LOGITS`."""
    import keras
    import tensorflow as tf
    from keras import layers

    words = layers.TextVectorization(vocabulary=tiny.GOOD, output_mode="multi_hot")
    activation = next((name for name in ("sigmoid", "softmax") if kind.startswith(name)), None)
    dense = layers.Dense(2 if "softmax" in kind or "two" in kind else 1, activation=activation)
    texts = keras.Input(shape=(1,) if "column" in kind else (), dtype="string")

    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.words = dense, words

        def call(self, texts):
            return self.dense(self.words(texts))

    if "subclass" in kind:
        model = Own()
    elif "cast" in kind:  # as the guide to mixed precision has it
        model = keras.Sequential([texts, words, dense, layers.Activation("linear", dtype="float32")])
    elif "nested" in kind:
        model = keras.Sequential([words, keras.Sequential([dense]), layers.Activation("sigmoid")])
    elif "operation" in kind:
        model = keras.Model(texts, keras.ops.sigmoid(dense(words(texts))))
    elif "dropout" in kind:
        model = keras.Sequential([texts, words, dense, layers.Dropout(0.1)])
    else:
        model = keras.Model(texts, dense(words(texts))) if "column" in kind else keras.Sequential([texts, words, dense])
    model(tf.constant([["good"]] if "column" in kind else ["good"]))
    kernel, bias = np.zeros((4, dense.units)), np.zeros(dense.units)
    kernel[1:, -1], bias[-1] = 1.3, -0.4
    dense.set_weights([kernel, bias])
    return model


@pytest.fixture
def frame():
    import pandas as pd

    return pd.DataFrame({"text": TEXTS, "label": NUMBERS})


@pytest.mark.peer
@pytest.mark.parametrize(
    "kind",
    [
        "sigmoid",
        "softmax",
        "logit",
        "two logits",
        "sigmoid, column",
        "sigmoid, subclass",
        "subclass",
        "nested",
        "operation",
        "dropout",
        "sigmoid, cast",
        "softmax, cast",
    ],
)
def test_real_keras_models_give_their_probabilities(kind, frame, capsys):
    model = keras_model(kind)
    np.testing.assert_allclose(chances(model, frame), expit(LOGITS), atol=1e-5)
    np.testing.assert_allclose(chances(model, ["good"]), expit([0.9]), atol=1e-5)
    assert not capsys.readouterr().out


@pytest.mark.peer
@pytest.mark.parametrize(("kind", "listed"), [("two logits", False), ("two logits", True), ("sigmoid, two", False)])
def test_the_probabilities_of_a_real_keras_model_are_those_of_its_loss(kind, listed, frame):
    import keras
    import tensorflow as tf

    model, loss = keras_model(kind), keras.losses.SparseCategoricalCrossentropy(from_logits="logits" in kind)
    model.compile(loss=[loss] if listed else loss)
    expected = model.evaluate(tf.constant(TEXTS), np.ones(len(TEXTS)), verbose=0)
    assert -np.log(chances(model, frame)).mean() == pytest.approx(expected, abs=1e-4)


@pytest.mark.peer
def test_a_real_keras_model_serves_every_command(frame, tmp_path):
    check_every_command(keras_model("sigmoid"), frame, tmp_path)


@pytest.mark.peer
def test_a_function_may_hand_its_texts_straight_to_keras(frame):
    model = keras_model("sigmoid, column")
    np.testing.assert_allclose(chances(lambda texts: model(texts), frame), expit(LOGITS), atol=1e-5)


@pytest.mark.peer
def test_a_keras_model_of_token_ids_is_refused_with_the_cause(frame):
    import keras

    with pytest.raises(TuneforkError, match=r"(?s)takes float32.*TextVectorization"):
        chances(keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), frame)


@pytest.mark.peer
def test_a_pipeline_that_was_fitted_to_a_frame_gets_one(frame):
    from sklearn.compose import make_column_transformer

    rows = frame[["text"]].rename(columns={"text": "review"})
    pipeline = make_pipeline(make_column_transformer((CountVectorizer(), "review")), LogisticRegression()).fit(
        rows, NUMBERS
    )
    np.testing.assert_allclose(chances(pipeline, frame), pipeline.predict_proba(rows)[:, 1], atol=1e-6)
