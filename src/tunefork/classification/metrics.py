"""How well predicted labels match the true ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sklearn.metrics import precision_recall_fscore_support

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
        """Score the counts of rows by (true label, predicted label). Labels are listed in `order`."""
        true, predicted = zip(*counts, strict=True)
        names = [label for label in order if label in {*true, *predicted}]
        precision, recall, f1, support = precision_recall_fscore_support(
            true, predicted, labels=names, sample_weight=list(counts.values()), zero_division=0
        )
        columns = (support.astype(int).tolist(), precision.tolist(), recall.tolist(), f1.tolist())
        confusion: dict[str, dict[str, int]] = {label: {} for label in names if label in true}
        for (label, prediction), count in counts.items():
            confusion[label][prediction] = count
        rows = sum(counts.values())
        accuracy = sum(counts.get((label, label), 0) for label in names) / rows
        labels = list(map(LabelScore, names, *columns))
        return cls(rows, accuracy, wilson(accuracy, rows), float(f1.mean()), labels, confusion)
