"""Logistic regression on fixed features, and the calibration of its logits."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array, issparse
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

LEAST_SCALE, MOST_SCALE = 0.25, 128.0  # of the logits, in calibration
MOST_EXACT = 1_000_000  # rows x width x labels. Larger problems stop short of the optimum, and so feel rounding.
UNSEEN_BIAS = -20.0  # of a label that no row has


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray  # [width, labels]
    bias: np.ndarray  # [labels]

    def __call__(self, features: Any) -> np.ndarray:
        return features @ self.weight + self.bias

    def times(self, factor: float) -> "Linear":
        return Linear(factor * self.weight, factor * self.bias)


@dataclass(frozen=True)
class Regression:
    label_count: int
    has_bias: bool = True
    penalty: float = 0.15  # on the summed loss, for features of mean squared norm 1
    whitening: float = 0.1  # at 0.1, a direction in which rows of one label vary 30 times as much as usual counts half

    @classmethod
    def suiting(cls, label_count: int, has_bias: bool = True) -> "Regression":
        """Few labels are best told apart by little more than their means, and many need finer boundaries."""
        rivals = max(1, label_count - 1)
        return cls(label_count, has_bias, max(cls.penalty, 5 / rivals), min(cls.whitening, rivals / 100))

    def fit(self, features: Any, targets: np.ndarray, weights: np.ndarray) -> Linear:
        """Minimise the weighted cross-entropy. `features` [rows, width] is an array, or a sparse matrix of SciPy's.

        An array is first whitened a little: where rows of one label differ most, they say least about the label.
        """
        dtype = np.float64 if np.prod(features.shape) * self.label_count <= MOST_EXACT else np.float32
        features, weights = features.astype(dtype), weights.astype(dtype)
        if issparse(features):
            return self._solve(features, targets, weights)
        centre, factor = (
            np.average(features, 0, weights) * self.has_bias,
            _whitening(features, targets, weights, self.whitening),
        )
        features = solve_triangular(factor, (features - centre).T, lower=True).T
        scale = float(np.sqrt(np.average(np.square(features).sum(1), weights=weights))) or 1.0
        solved = self._solve(features / scale, targets, weights)
        weight = solve_triangular(factor.T, solved.weight / scale)
        return Linear(weight, solved.bias - centre @ weight)

    def _solve(self, features: Any, targets: np.ndarray, weights: np.ndarray) -> Linear:
        seen = np.unique(targets)
        weight, bias = np.zeros((features.shape[1], self.label_count)), np.full(self.label_count, UNSEEN_BIAS)
        bias[seen] = 0
        if len(seen) > 1:
            # For two labels scikit-learn fits the difference of the logits, whose penalty is twice that of its halves.
            inverse, shares = (
                (2 / self.penalty, np.array([-0.5, 0.5])) if len(seen) == 2 else (1 / self.penalty, np.ones(1))
            )
            tolerance = 1e-9 if features.dtype == np.float64 else 1e-2 / float(weights.sum())
            model = LogisticRegression(C=inverse, fit_intercept=self.has_bias, solver="newton-cg", tol=tolerance)
            with warnings.catch_warnings():  # a row or two for each label is usual here
                warnings.filterwarnings("ignore", "The number of unique classes")
                model.fit(features, targets, weights)
            weight[:, seen], bias[seen] = model.coef_.T * shares, model.intercept_ * shares
        return Linear(weight, bias)


def _whitening(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """The Cholesky factor [width, width] of the identity plus a `share` of the covariance within labels."""
    shares = (weights / np.bincount(targets, weights)[targets]).astype(features.dtype)
    means = csr_array((shares, (targets, np.arange(len(targets))))) @ features
    spread = (features - means[targets]) * np.sqrt(weights)[:, None]
    covariance = spread.T @ spread
    covariance *= share / max(float(covariance.diagonal().mean()), 1e-9)
    return cholesky(covariance + np.eye(len(covariance), dtype=features.dtype), lower=True)


def calibrate(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: Any = 0) -> tuple[float, float]:
    """Temperature scaling: the factor at which `factor * logits + prior` has the least cross-entropy, and that loss.

    As in Platt's method the targets are smoothed, so that a few rows which are all right do not prove certainty.
    """
    if not weights.any():
        return 1.0, 0.0
    rows, doubt = np.arange(len(targets)), 1 / (len(targets) + 2)
    rivals = np.where(np.arange(logits.shape[1]) == targets[:, None], -np.inf, logits).argmax(1)

    def loss(log_scale: float) -> float:
        logprobs = log_softmax(np.exp(log_scale) * logits + prior, -1)
        return -np.average((1 - doubt) * logprobs[rows, targets] + doubt * logprobs[rows, rivals], weights=weights)

    best = minimize_scalar(loss, bounds=np.log([LEAST_SCALE, MOST_SCALE]), options={"xatol": 1e-7})
    return float(np.exp(best.x)), float(best.fun)
