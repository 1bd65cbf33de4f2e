"""The labels of some rows, numbered, and how well predictions match them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from sklearn.metrics import precision_recall_fscore_support
from torch import Tensor

from tunefork.data.examples import Example
from tunefork.data.intervals import wilson
from tunefork.data.values import NUMBER, text_of
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn

FEW_ROWS = 5


@dataclass(frozen=True)
class Labels:
    numbers: dict[str, int]  # by `Example.label`
    names: list[str]  # as the data first spells them

    @classmethod
    def of(cls, examples: Sequence[Example], column: str, source: str) -> "Labels":
        """Numeric labels are in the order of their values, so 0 to n - 1 keep their numbers."""
        counts = check_labels(examples, column, source)
        if rare := [label for label, count in counts.items() if count < FEW_ROWS]:
            warn(f"there are fewer than {FEW_ROWS} rows of {listing(rare)}, which is little to learn from")
        spelled = {example.label: text_of(example.row[column]).strip() for example in reversed(examples)}
        keys = sorted(counts, key=lambda key: (0, float(key), key) if NUMBER.fullmatch(key) else (1, 0, key))
        names = [key if NUMBER.fullmatch(key) else spelled[key] for key in keys]
        return cls({key: number for number, key in enumerate(keys)}, names)

    def __len__(self) -> int:
        return len(self.names)

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([self.numbers[example.label] for example in examples])

    def check(self, examples: Sequence[Example], source: str) -> None:
        if stranger := next((example for example in examples if example.label not in self.numbers), None):
            raise TuneforkError(
                f"the label {stranger.label!r} ({source}, row {stranger.number}) is not among those of DATA",
                f"DATA has {listing(self.names)}.",
                "Spell the labels alike in both, or leave such rows out.",
            )


def check_labels(examples: Sequence[Example], column: str, source: str) -> Counter[str]:
    """How many rows each label has, unless no classifier could be trained on them."""
    counts = Counter(example.label for example in examples)
    if len(counts) < 2:
        problem = f"every row of {source} has the label {examples[0].label!r} in {column!r}"
        raise TuneforkError(problem, "A classifier needs rows of at least two labels.", "Check --label.")
    if len(counts) > max(10, len(examples) / 2):
        raise TuneforkError(
            f"{column!r} has {len(counts):,} different values in {len(examples):,} rows of {source}",
            "Most occur once, so they look like ids, scores or texts, and not like labels.",
            "Name the label column with --label, or give more rows of each label.",
        )
    return counts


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
