"""Making a judge of a classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.data.examples import Example, evenly_spaced
from tunefork.generation.rewards import Judge
from tunefork.models.classifier import Classifier
from tunefork.models.label_matching import describe_match, match_labels
from tunefork.runtime.progress import note, warn

CHECKED_ROWS = 128


def make_judge(classifier: Classifier, examples: Sequence[Example], label_map: str | Mapping[Any, Any] | None) -> Judge:
    """Match the labels, say how, and warn if the classifier then disagrees with the real rows."""
    labels = sorted({example.label for example in examples})
    outputs, how = match_labels(labels, classifier, label_map)
    note(describe_match(outputs, classifier, how))
    judge = Judge(classifier, outputs)
    checked = evenly_spaced(examples, CHECKED_ROWS, lambda example: example.label)
    agreement = judge([example.text for example in checked], [example.label for example in checked])[1].mean()
    if agreement < 1 / len(classifier.labels) + 0.1:
        warn(
            f"{classifier.name} agrees with only {agreement:.0%} of the real rows; "
            "check that it suits them, and how the labels are matched (--label-map)"
        )
    return judge
