"""How well predicted labels match the true ones."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunefork.data.intervals import wilson


@dataclass(frozen=True)
class LabelScore:
    label: str
    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Scores:
    rows: int
    accuracy: float
    interval: tuple[float, float]
    macro_f1: float  # over the labels that are true or predicted at least once
    labels: list[LabelScore]
    confusion: dict[str, dict[str, int]]  # true label, then predicted; counts of 0 are left out

    @classmethod
    def of(cls, counts: Mapping[tuple[str, str], int], order: Sequence[str]) -> "Scores":
        """From counts by (true, predicted)."""
        true: Counter[str] = Counter()
        predicted: Counter[str] = Counter()
        confusion: dict[str, dict[str, int]] = {label: {} for label in order}
        for (label, prediction), count in counts.items():
            true[label] += count
            predicted[prediction] += count
            confusion[label][prediction] = count
        right = {label: counts.get((label, label), 0) for label in order if true[label] or predicted[label]}
        labels = [
            LabelScore(
                label,
                true[label],
                precision=count / (predicted[label] or 1),
                recall=count / (true[label] or 1),
                f1=2 * count / (true[label] + predicted[label]),
            )
            for label, count in right.items()
        ]
        rows, macro_f1 = true.total(), statistics.fmean(score.f1 for score in labels)
        accuracy = sum(right.values()) / rows
        confusion = {label: row for label, row in confusion.items() if row}
        return cls(rows, accuracy, wilson(accuracy, rows), macro_f1, labels, confusion)
