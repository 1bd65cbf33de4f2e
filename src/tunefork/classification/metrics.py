"""How well predicted labels match the true ones, and how well the confidence matches the chance of being right."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from tunefork.data.intervals import Interval, wilson
from tunefork.models.tasks import Labelling, SeveralLabels

BINS = 10  # of confidence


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
    accuracy: float  # with several labels a row, the share of rows that get all of theirs and no other
    interval: tuple[float, float]
    macro_f1: float  # over the labels that are true or predicted at least once
    calibration_error: float | None  # the mean gap between confidence and accuracy, over bins of confidence
    labels: list[LabelScore]
    confusion: dict[str, dict[str, int]]  # true label, then predicted; counts of 0 are left out
    none_rows: int = 0  # that belong to no label; they count in no figure above
    none_caught: float | None = None  # the share of those that are marked as off topic
    wrongly_marked: float | None = None  # the share of the other rows that are
    micro_f1: float | None = None  # where a row may have several labels. There is then no calibration or confusion.


def tally_for(task: Labelling, labels: Sequence[str]) -> "Tally | SetTally":
    return SetTally(labels, task) if isinstance(task, SeveralLabels) else Tally(labels)


def are_right(decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[rows] of bool, for one label a row or several."""
    return decisions == targets if targets.ndim == 1 else (decisions == targets).all(1)


class Tally:
    """Counts predictions as they stream past."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.pairs, self.gaps = labels, Counter[tuple[int, int]](), np.zeros(BINS)

    def add(self, targets: np.ndarray, probabilities: np.ndarray) -> "Tally":
        predicted, confidence = probabilities.argmax(1), probabilities.max(1)
        self.pairs.update(zip(targets.tolist(), predicted.tolist(), strict=True))
        bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
        self.gaps += np.bincount(bins, confidence - (predicted == targets), BINS)
        return self

    def scores(self) -> Scores:
        true, predicted = zip(*self.pairs, strict=True)
        used, rows = sorted({*true, *predicted}), self.pairs.total()
        precision, recall, f1, support = precision_recall_fscore_support(
            true, predicted, labels=used, sample_weight=list(self.pairs.values()), zero_division=0
        )
        columns = (support.astype(int).tolist(), precision.tolist(), recall.tolist(), f1.tolist())
        labels = list(map(LabelScore, [self.labels[number] for number in used], *columns))
        confusion: dict[str, dict[str, int]] = {}
        for (label, prediction), count in sorted(self.pairs.items()):
            confusion.setdefault(self.labels[label], {})[self.labels[prediction]] = count
        accuracy = sum(self.pairs[number, number] for number in used) / rows
        error = float(np.abs(self.gaps).sum() / rows)
        return Scores(rows, accuracy, wilson(accuracy, rows), float(f1.mean()), error, labels, confusion)


class SetTally:
    """As `Tally`, for rows with several labels. The last of the `labels` may be ones that have no probability."""

    def __init__(self, labels: Sequence[str], task: SeveralLabels) -> None:
        self.labels, self.task, self.rows, self.right = labels, task, 0, 0
        self.counts = np.zeros((3, len(labels)), dtype=np.int64)  # true, predicted, and both

    def add(self, targets: np.ndarray, probabilities: np.ndarray) -> "SetTally":
        predicted = np.pad(self.task.decisions(probabilities), ((0, 0), (0, len(self.labels) - probabilities.shape[1])))
        self.counts += np.stack([targets, predicted, targets & predicted]).sum(1)
        self.rows, self.right = self.rows + len(targets), self.right + int(are_right(predicted, targets).sum())
        return self

    def scores(self) -> Scores:
        labels = [
            LabelScore(name, true, both / max(1, predicted), both / max(1, true), 2 * both / (true + predicted))
            for name, (true, predicted, both) in zip(self.labels, self.counts.T.tolist(), strict=True)
            if true + predicted
        ]
        accuracy, macro = self.right / self.rows, fmean([label.f1 for label in labels] or [1.0])
        micro = float(2 * self.counts[2].sum() / self.counts[:2].sum()) if labels else 1.0
        return Scores(self.rows, accuracy, wilson(accuracy, self.rows), macro, None, labels, {}, micro_f1=micro)


def cross_validated_interval(accuracy: float, rows: int, folds: int) -> Interval:
    """The 95 % interval for the accuracy of a classifier on all `rows`, from that of its cross-validation.

    Every row also trains the other folds' heads, which about doubles the variance. And those heads lack a fold, so
    the upper end allows for errors that fall with the square root of the number of rows.
    """
    low, high = wilson(accuracy, max(1, rows // 2))
    return low, 1 - (1 - high) * (1 - 1 / folds) ** 0.5
