"""The linear head on a frozen encoder: what it learns from besides the real rows, and how good it is without a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from tunefork.classification.linear import Linear, Regression, calibrate

FOLDS = 5
DESCRIBED_PULL = 0.5  # texts lie about half-way between the centre of all texts and their label's description
UNLABELLED_WEIGHT = 2.0  # of all unlabelled texts together if the head were sure of each, against the other rows
BALANCING_ROUNDS = 3
LEAST_SOUNDNESS, MOST_BEHIND = 0.85, 4.0  # the second in nats, of a row's label behind the head's first choice
USUAL_SPREAD = 1.5  # of a training row's logits, where nothing can calibrate them


@dataclass(frozen=True)
class Weighted:
    """Some rows of a matrix of features, each with a label and a weight. Several labels are a row of bool."""

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[int], targets: ArrayLike) -> "Weighted":
        targets = np.array(targets, dtype=np.int64 if np.ndim(targets) == 1 else bool)
        return cls(np.array(rows, dtype=np.int64), targets, np.ones(len(rows)))

    @property
    def labels(self) -> np.ndarray:
        """The numbers of the labels that at least one row has."""
        return np.unique(self.targets) if self.targets.ndim == 1 else np.flatnonzero(self.targets.any(0))

    @property
    def numbers(self) -> np.ndarray:
        """[rows]: each one's label, or the first of several, or -1 for none."""
        return self.targets if self.targets.ndim == 1 else np.where(self.targets.any(1), self.targets.argmax(1), -1)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: np.ndarray) -> "Weighted":
        return Weighted(self.rows[some], self.targets[some], self.weights[some])

    def __add__(self, other: "Weighted") -> "Weighted":
        if not (len(self) and len(other)):
            return self if len(self) else other
        return Weighted(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


NO_ROWS = Weighted.of([], [])


class Validated(NamedTuple):
    logits: np.ndarray  # [measured rows, labels]: each row's by a head that did not see it, calibrated
    scale: float  # the factor that calibrated them
    loss: float
    shift: float = 0.0  # that was added after it, where rows have several labels


@dataclass(frozen=True)
class Head:
    """The real rows and their folds. Rows of the fold -1 are always trained on, and never measured."""

    features: np.ndarray  # [rows, width], of the real rows and of all others
    real: Weighted
    folds: np.ndarray
    regression: Regression
    added: Weighted = NO_ROWS  # rows that owe nothing to the real ones, such as the labels' names
    unlabelled: Weighted = NO_ROWS  # rows that are given the labels which a first head predicts
    scale: float = 1.0  # that calibrates such a first head, with the next
    shift: float = 0.0

    def fit(self, rows: Weighted) -> Linear:
        """Fit as if all labels were equally common. Calibration may then scale these logits, and adds the `prior`."""
        totals = np.bincount(rows.targets, rows.weights)
        weights = rows.weights * totals[totals > 0].mean() / totals[rows.targets]
        return self.regression.fit(self.features[rows.rows], rows.targets, weights)

    @property
    def is_measurable(self) -> bool:
        """Whether two labels have a row to spare. If not, cross-validation says nothing about telling labels apart."""
        return bool((np.bincount(self.real.targets) > 1).sum() > 1)

    @property
    def prior(self) -> np.ndarray:
        """[labels]: the logarithm of each label's share of the real rows, or of an average share if it has none."""
        totals = np.bincount(self.real.targets, self.real.weights, self.regression.label_count)
        shares = np.where(totals > 0, totals, totals[totals > 0].mean()) / totals.sum()
        return np.log(shares) * (self.regression.has_bias and self.is_measurable)

    def taught(self, real: Weighted) -> Weighted:
        """All that a head on these `real` rows learns from."""
        known = real + self.added
        return known + self._guessed(known) if len(self.unlabelled) else known

    def validate(self) -> Validated:
        real, measured = self.real, self.folds >= 0
        if not self.is_measurable:
            spread = self.fit(self.taught(real))(self.features[real.rows]).std(1).mean()
            return Validated(np.empty((0, self.regression.label_count)), USUAL_SPREAD / max(spread, 1e-3), 0.0)
        logits, weights = np.zeros((len(real), self.regression.label_count)), real.weights * measured
        for held_out in (self.folds == fold for fold in np.unique(self.folds[measured])):
            if len(rows := self.taught(real[~held_out])):
                logits[held_out] = self.fit(rows)(self.features[real.rows[held_out]])
            # A row that is alone in its label cannot be predicted, and its great loss would flatten every probability.
            weights[held_out] *= np.isin(real.targets[held_out], real.targets[~held_out])
        scale, loss = calibrate(logits[measured], real.targets[measured], weights[measured], self.prior)
        return Validated(scale * logits[measured] + self.prior, scale, loss)

    def with_described(self, described: Weighted) -> "Head":
        """Add labels that have no rows. The one description of each stands for as many rows as other labels have."""
        features, centre = self.features.copy(), self.features[self.real.rows].mean(0)
        features[described.rows] = centre + DESCRIBED_PULL * (features[described.rows] - centre)
        weight = 1 + self.real.weights.sum() / len(self.real.labels)
        return replace(
            self, features=features, added=self.added + replace(described, weights=described.weights * weight)
        )

    def trusted(
        self, synthetic: Weighted, known: Weighted, without: Linear, accuracy: float
    ) -> tuple[Weighted, Weighted]:
        """Weigh model-written rows. Those of a label together count at most as much as its `known` rows.

        A calibrated head `without` them, which has this `accuracy` on real rows, judges them. A row counts less the
        more that head prefers another label, and all count less if it finds fewer of them right than of real rows.
        Also returns those that the encoder may be tuned on: none, unless the head finds about as many of them right.
        """
        count, targets = self.regression.label_count, synthetic.targets
        room = np.bincount(known.targets, known.weights, count)[targets] / np.bincount(targets)[targets]
        logits = without(self.features[synthetic.rows]) + self.prior
        behind = logits.max(1) - logits[np.arange(len(logits)), targets]
        soundness = np.clip(((behind == 0).mean() - 1 / count) / max(accuracy - 1 / count, 0.05), 0, 1)
        weighed = replace(synthetic, weights=soundness * np.minimum(1, room) * np.exp(-behind / 2))
        return weighed, weighed[(behind <= MOST_BEHIND) & (soundness >= LEAST_SOUNDNESS)]

    def _guessed(self, known: Weighted) -> Weighted:
        """Self-training. The guesses are moved towards the labels' known shares, or a greedy label would only grow."""
        chances = softmax(self.scale * self.fit(known)(self.features[self.unlabelled.rows]) + self.prior, 1)
        shares = np.bincount(known.targets, known.weights, self.regression.label_count) / known.weights.sum()
        for _ in range(BALANCING_ROUNDS):
            chances *= np.sqrt(shares / chances.mean(0).clip(1e-12))
            chances /= chances.sum(1, keepdims=True)
        most = min(1.0, UNLABELLED_WEIGHT * known.weights.sum() / len(chances))
        return Weighted(self.unlabelled.rows, chances.argmax(1), most * chances.max(1) ** 2)


def folds_of(targets: np.ndarray, texts: Sequence[object], seed: int, count: int = FOLDS) -> np.ndarray:
    """Return each row's fold. Every fold has its share of each label, and copies of a text share one.

    A text that has several labels has no right answer to be measured by, and gets the fold -1.
    """
    numbers: dict[object, int] = {}
    targets = targets if targets.ndim == 1 else np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    groups = np.array([numbers.setdefault(text, len(numbers)) for text in texts])
    labels = targets[np.unique(groups, return_index=True)[1]]
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    return np.where(np.isin(groups, groups[targets != labels[groups]]), -1, np.argsort(order)[groups] % count)
