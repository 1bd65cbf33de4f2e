"""Running a classifier over rows, which may be text or token ids."""

import operator
from collections.abc import Sequence

import numpy as np

from tunefork.data.examples import Example
from tunefork.data.token_ids import TYPES, between_padding, parse_ids
from tunefork.models.classifier import Classifier, ModelClassifier
from tunefork.models.packing import Ids
from tunefork.runs.journal import Dispatch
from tunefork.runtime.errors import TuneforkError

ROWS_AT_ONCE = 1024


def inputs_of(classifier: ModelClassifier, examples: Sequence[Example]) -> list[Ids]:
    rows: list[Ids] = []
    for first in range(0, len(examples), ROWS_AT_ONCE):
        block = examples[first : first + ROWS_AT_ONCE]
        encoded = iter(classifier.encode([example.input for example in block if example.ids is None]))
        rows += [next(encoded) if example.ids is None else _as_text(classifier, example) for example in block]
    return rows


def _as_text(classifier: ModelClassifier, example: Example) -> Ids:
    """A row of ids as its text would be encoded: without padding, and between the start and end tokens."""
    ids, frame, place = tuple(example.ids or ()), classifier.frame, f"row {example.number}"
    classifier.limits.check_ids(ids, place)
    for column in example.row:
        if column.lower() in TYPES and classifier.limits.types and any(parse_ids(example.row[column]) or ()):
            raise TuneforkError(
                f"{column!r} marks a pair of texts ({place})",
                "A row of ids is read as one text, without token types.",
                "Give the texts in two columns, and name them with --text and --pair.",
            )
    ids = ids[between_padding(ids, classifier.tokenizer.pad_token_id)]
    start = len(frame.opening) if ids[: len(frame.opening)] == frame.opening else 0
    stop = -len(frame.closing) if ids[-len(frame.closing) :] == frame.closing else 0
    return classifier.framed(ids[start : stop or None])


def answers(classifier: Classifier, examples: Sequence[Example], dispatch: Dispatch = operator.call) -> np.ndarray:
    """Probabilities or scores [examples, labels]. Where the classifier `has_rule`, one more column is 1 for off topic.

    The row of an example that the classifier cannot read is NaN.
    """
    if isinstance(classifier, ModelClassifier):
        found = dispatch(classifier.answers, inputs_of(classifier, examples))
    else:
        found = dispatch(classifier, [example.input for example in examples])
    values = np.array(found, dtype=float).reshape(len(examples), len(classifier.labels) + has_rule(classifier))
    values[[not can_read(classifier, example) for example in examples]] = np.nan
    return values


def can_read(classifier: Classifier, example: Example) -> bool:
    return not (
        isinstance(classifier, ModelClassifier) and classifier.unknown.is_unreadable(example.ids or example.whole)
    )


def has_rule(classifier: Classifier) -> bool:
    return isinstance(classifier, ModelClassifier) and classifier.rule is not None
