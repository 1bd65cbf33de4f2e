"""A classifier that is the user's own code: a function, or a model of Keras or scikit-learn."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tunefork.data.examples import Text
from tunefork.models.keras_classifier import ToLogits, keras_model_of, keras_outputs, predicting
from tunefork.models.tasks import OneLabel, SeveralLabels, Task
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import blaming

Form = Callable[[Sequence[Text]], Any]  # from texts to what a function takes

_ARRAYS: list[Form] = [
    lambda texts: np.array(texts, dtype=object),
    lambda texts: np.array(texts, dtype=object).reshape(len(texts), -1),
]
_ADVICE = "For each text, return a list of probabilities that add up to 1, or a dict of them by label."


class FunctionClassifier:
    """For each text, `source` gives a row of probabilities, a dict of them by label, or p(label 1).

    Texts reach it in the first form that it takes on `examples`, at `most` so many in a call. A pair is a tuple.
    Logits are read as such only where a model says that it gives them.
    """

    def __init__(
        self, source: Any, name: str, examples: Sequence[Text], *, several: bool = False, most: int | None = None
    ) -> None:
        self.name, self.most = name, most
        self.owner = getattr(source, "__self__", source)  # of a method such as predict_proba, whose labels it has
        keras = keras_model_of(source)
        self.function, self.to_logits = _function_of(source if keras is None else predicting(keras, name), name)
        self.form, answer = self._first_answer(examples, _forms(self.owner) if keras is None else _tensors() or _ARRAYS)
        names = getattr(self.owner, "classes_", getattr(self.owner, "labels", None))
        if answer and isinstance(answer[0], Mapping):
            names = list(answer[0])
        elif names is None:
            names = range(max(2, np.size(answer[0]) if answer else 0))
        self.keys = list(names)
        self.labels = [str(key) for key in self.keys]
        if keras is not None:
            self.to_logits, are_separate = keras_outputs(keras, self.form(examples), self._numbers(answer))
            several |= are_separate
        self.task: Task = SeveralLabels.even(len(self.labels)) if several else OneLabel()
        self._probabilities(answer, len(examples))

    def __call__(self, texts: Sequence[Text]) -> np.ndarray:
        if not texts:
            return np.empty((0, len(self.labels)))
        return self._probabilities(self._ask(texts, self.form), len(texts))

    def _first_answer(self, examples: Sequence[Text], forms: Sequence[Form]) -> tuple[Form, list[Any]]:
        errors = []
        for form in forms:
            try:
                return form, self._ask(examples, form)
            except TuneforkError as error:
                errors.append(error)
        raise errors[0]

    def _ask(self, texts: Sequence[Text], form: Form) -> list[Any]:
        if self.most and len(texts) > self.most:
            parts = (texts[at : at + self.most] for at in range(0, len(texts), self.most))
            return [row for part in parts for row in self._ask(part, form)]
        with blaming(f"the classifier {self.name}"), torch.no_grad():
            answer = self.function(form(texts))
            return answer.tolist() if hasattr(answer, "tolist") else list(answer)

    def _numbers(self, answer: list[Any]) -> np.ndarray:
        try:
            rows = [[row[key] for key in self.keys] if isinstance(row, Mapping) else row for row in answer]
            return np.array(rows, dtype=np.float64).reshape(len(rows), -1)
        except (KeyError, TypeError, ValueError) as error:
            raise TuneforkError(f"the classifier {self.name} returned {str(answer)[:80]}", _ADVICE) from error

    def _probabilities(self, answer: list[Any], count: int) -> np.ndarray:
        values = self._numbers(answer)
        values = self.task.values(self.to_logits(values)) if self.to_logits else values
        if values.shape[1] == 1:
            values = np.hstack([1 - values, values])
        if values.shape != (count, len(self.labels)):
            shape = f"{len(values)} rows of {values.shape[1]} for {count} texts and {len(self.labels)} labels"
            raise TuneforkError(f"the classifier {self.name} returned {shape}", _ADVICE)
        excess = abs(values.sum(axis=1) - 1) if isinstance(self.task, OneLabel) else values.max(axis=1) - 1
        wrong = ~((values >= 0).all(axis=1) & (excess < 0.02))
        if wrong.any():
            problem = f"the classifier {self.name} returned {answer[wrong.argmax()]}, which are not probabilities"
            several = "They need not add up to 1 for rows that list several labels, or with --label-separator."
            raise TuneforkError(problem, _ADVICE, "If they are logits, apply a softmax.", several)
        return values


def _function_of(source: Any, name: str) -> tuple[Callable[[Any], Any], ToLogits | None]:
    """What to call with texts, and how its answers become logits if they are not probabilities."""
    if hasattr(source, "predict_proba"):
        return source.predict_proba, None
    if hasattr(source, "decision_function"):  # as a support vector machine has
        return source.decision_function, np.asarray
    if not callable(source):
        advice = "Give a function from texts to probabilities, a Keras model, or an object with predict_proba."
        raise TuneforkError(f"the classifier {name} is a {type(source).__name__}, which cannot be called", advice)
    return source, None


def _forms(owner: Any) -> list[Form]:
    """The forms in which a function, or a method of `owner`, may take texts. The likeliest comes first."""
    if (columns := getattr(owner, "feature_names_in_", None)) is not None:  # it was fitted to a frame
        return [lambda texts: importlib.import_module("pandas").DataFrame(list(texts), columns=columns)]
    return [list, *_ARRAYS, *_tensors()]


def _tensors() -> list[Form]:
    """TensorFlow's, if it is in use. Keras always takes these, and an array of objects only in some models."""
    if (tensorflow := sys.modules.get("tensorflow")) is None:
        return []
    flat, columns = _ARRAYS
    return [lambda texts: tensorflow.constant(flat(texts)), lambda texts: tensorflow.constant(columns(texts))]
