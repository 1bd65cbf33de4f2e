"""The head for rows that have several labels or none, its calibration and its thresholds.

With few rows of each label, least squares on all labels at once beats a logistic regression for each, and takes one
solve. Its scores become logits by one scale and one shift, which all labels share so that rare ones get them too.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.linear_model import Ridge

from tunefork.classification.head import NO_ROWS, UNLABELLED_WEIGHT, Head, Validated, Weighted
from tunefork.classification.linear import LEAST_SCALE, MOST_SCALE, Linear
from tunefork.models.tasks import SeveralLabels

PENALTY = 0.15  # on the summed squares, for features of mean squared norm 1
RARE_ROWS, RARE_POWER = 30, 0.2  # the penalty shrinks the scores of a rare label most, so it aims higher
USUAL_CUT, USUAL_SCALE = 0.4, 10.0  # the score at which a label is as likely as not, and the logit's slope there
WRITTEN_WEIGHT = 0.25  # a model-written row lacks each label that its judge missed
LEAST_THRESHOLD, MOST_THRESHOLD = 0.02, 0.98
LEAST_FOR_OWN_THRESHOLD = 10  # rows of a label


def fit_sets(features: Any, targets: np.ndarray, weights: np.ndarray, has_bias: bool = True) -> Linear:
    """Scores that are above 0 for the labels of a row. `features` are as for `Regression.fit`."""
    size = 1.0 if issparse(features) else float(np.square(features - features.mean(0) * has_bias).sum(1).mean())
    boost = (1 + RARE_ROWS / (weights @ targets).clip(1)) ** RARE_POWER
    ridge = Ridge(PENALTY * (size or 1.0), fit_intercept=has_bias)
    ridge.fit(features.astype(float), boost * targets - USUAL_CUT, weights)
    return Linear(ridge.coef_.reshape(targets.shape[1], -1).T, np.zeros(targets.shape[1]) + ridge.intercept_)


def calibrate_sets(logits: np.ndarray, targets: np.ndarray, has_bias: bool = True) -> tuple[float, float, float]:
    """Platt's method: the scale and the shift with the least cross-entropy on smoothed targets, and that loss."""
    found, lacking = targets.sum(), (~targets).sum()
    smoothed = np.where(targets, (found + 1) / (found + 2), 1 / (lacking + 2))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = values[0] * logits + values[1]
        errors = expit(scaled) - smoothed
        total = (np.logaddexp(0, scaled) - scaled * smoothed).sum()
        return total / len(logits), np.array([(errors * logits).sum(), errors.sum()]) / len(logits)

    bounds = [(LEAST_SCALE, MOST_SCALE), (None, None) if has_bias else (0, 0)]
    best = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12)
    return float(best.x[0]), float(best.x[1]), float(best.fun)


def with_thresholds(probabilities: np.ndarray, targets: np.ndarray, *, macro: bool) -> SeveralLabels:
    """The one threshold with the best micro F1. With `macro`, a label that has enough rows gets its own."""
    shared = _best_threshold(probabilities.ravel(), targets.ravel())
    return SeveralLabels(
        [
            _best_threshold(column, true) if macro and true.sum() >= LEAST_FOR_OWN_THRESHOLD else shared
            for column, true in zip(probabilities.T, targets.T, strict=True)
        ]
    )


def _best_threshold(probabilities: np.ndarray, true: np.ndarray) -> float:
    """Half-way between the last probability that the best F1 takes in and the first that it leaves out."""
    if not true.any():
        return 0.5
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0.0)
    f1 = true[order].cumsum() / (np.arange(1, len(order) + 1) + true.sum())
    best = int(np.argmax(f1 * (ranked[:-1] > ranked[1:])))
    return round(float(np.clip(ranked[best : best + 2].mean(), LEAST_THRESHOLD, MOST_THRESHOLD)), 4)


@dataclass(frozen=True)
class SetHead(Head):
    """Its targets are [rows, labels] of bool."""

    def fit(self, rows: Weighted) -> Linear:
        return fit_sets(self.features[rows.rows], rows.targets, rows.weights, self.regression.has_bias)

    @property
    def is_measurable(self) -> bool:
        return bool((self.real.targets.sum(0) > 1).any()) and len(set(self.folds) - {-1}) > 1

    @property
    def prior(self) -> np.ndarray:
        return np.full(self.regression.label_count, self.shift)

    def validate(self) -> Validated:
        real, measured = self.real, self.folds >= 0
        if not self.is_measurable:
            return Validated(np.empty((0, self.regression.label_count)), USUAL_SCALE, 0.0)
        logits = np.zeros(real.targets.shape)
        for held_out in (self.folds == fold for fold in np.unique(self.folds[measured])):
            logits[held_out] = self.fit(self.taught(real[~held_out]))(self.features[real.rows[held_out]])
        scale, shift, loss = calibrate_sets(logits[measured], real.targets[measured], self.regression.has_bias)
        return Validated(scale * logits[measured] + shift, scale, loss, shift)

    def trusted(
        self, synthetic: Weighted, known: Weighted, without: Linear, accuracy: float
    ) -> tuple[Weighted, Weighted]:
        """Together they count for a share of the `known` rows at most, and each less the more the head doubts it."""
        logits = without(self.features[synthetic.rows]) + self.prior
        behind = np.where(synthetic.targets, -logits, logits).clip(0).sum(1)
        soundness = min(1.0, (behind == 0).mean() / max(accuracy, 0.05))
        room = WRITTEN_WEIGHT * min(1.0, known.weights.sum() / len(synthetic))
        return replace(synthetic, weights=soundness * room * np.exp(-behind / 2)), NO_ROWS

    def _guessed(self, known: Weighted) -> Weighted:
        chances = expit(self.scale * self.fit(known)(self.features[self.unlabelled.rows]) + self.prior)
        most = min(1.0, UNLABELLED_WEIGHT * known.weights.sum() / len(chances))
        return Weighted(self.unlabelled.rows, chances > 0.5, most * np.maximum(chances, 1 - chances).prod(1) ** 2)
