"""Running a classifier over rows, which may be text or token ids."""

from collections.abc import Sequence

import numpy as np

from tunefork.data.examples import Example
from tunefork.models.classifier import Classifier, ModelClassifier
from tunefork.models.packing import Ids

ROWS_AT_ONCE = 1024


def inputs_of(classifier: ModelClassifier, examples: Sequence[Example]) -> list[Ids]:
    rows: list[Ids] = []
    for first in range(0, len(examples), ROWS_AT_ONCE):
        block = examples[first : first + ROWS_AT_ONCE]
        encoded = iter(classifier.encode([example.text for example in block if example.ids is None]))
        rows += [next(encoded) if example.ids is None else example.ids for example in block]
    for example in examples:
        if example.ids is not None:
            classifier.limits.check_ids(example.ids, f"row {example.number}")
            classifier.limits.check_length(len(example.ids), f"row {example.number}")
    return rows


def probabilities(classifier: Classifier, examples: Sequence[Example]) -> np.ndarray:
    """[examples, labels]."""
    if isinstance(classifier, ModelClassifier):
        return classifier.probabilities(inputs_of(classifier, examples))
    return classifier([example.text for example in examples])
