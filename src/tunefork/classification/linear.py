"""Logistic regression on fixed features, solved to its optimum, with the penalty chosen by cross-validation."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from torch import Tensor

PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.02)  # on the summed loss, for features of mean squared norm 1
SHARPENINGS = tuple(2 ** (power / 2) for power in range(-2, 9))
FOLDS = 5
UNSEEN_BIAS = -20.0  # of a label that no row has


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [width, labels]
    bias: Tensor  # [labels]

    def __call__(self, features: Any) -> np.ndarray:
        return _matrix(features) @ self.weight.numpy() + self.bias.numpy()


@dataclass(frozen=True)
class Choice:
    """A strong penalty ranks labels well but leaves all probabilities near chance, so the logits are then sharpened."""

    penalty: float
    sharpening: float
    predictions: np.ndarray  # [rows]: each by a head that did not see the row


@dataclass(frozen=True)
class Problem:
    """Rows to fit a linear head to, on the CPU."""

    features: Any  # [rows, width]: a tensor, or a sparse matrix of SciPy's
    targets: Tensor  # [rows]
    label_count: int
    weights: Tensor | None = None  # [rows]
    has_bias: bool = True

    def choose(self, seed: int, groups: np.ndarray | None = None) -> Choice:
        """Cross-validate. Rows with the same number in `groups`, such as copies of a text, share a fold."""
        targets, rows = self.targets.numpy(), np.arange(len(self.targets))
        folds = _folds(targets, rows if groups is None else groups, seed)
        features, _, _ = self._standardised()
        logits, weights = np.empty((len(PENALTIES), len(rows), self.label_count)), self._weights().copy()
        for fold in np.unique(folds):
            held_out = folds == fold
            for number, (weight, bias) in enumerate(self._solve(features, ~held_out, PENALTIES)):
                logits[number, held_out] = features[held_out] @ weight + bias
            # A row that is alone in its label cannot be predicted, and its great loss would flatten every probability.
            weights[held_out] *= np.isin(targets[held_out], targets[~held_out])
        losses = [[-weights @ log_softmax(by * each, -1)[rows, targets] for by in SHARPENINGS] for each in logits]
        penalty, sharpening = np.unravel_index(np.argmin(losses), np.shape(losses))
        return Choice(PENALTIES[penalty], SHARPENINGS[sharpening], logits[penalty].argmax(-1))

    def fit(self, choice: Choice) -> Linear:
        features, centre, scale = self._standardised()
        # Short of the optimum, where the solver stops depends on how the processor rounds.
        ((weight, bias),) = self._solve(features.astype(np.float64), slice(None), [choice.penalty], tol=1e-9)
        weight = choice.sharpening * weight / scale
        return Linear(torch.tensor(weight).float(), torch.tensor(choice.sharpening * bias - centre @ weight).float())

    def _weights(self) -> np.ndarray:
        return np.ones(len(self.targets)) if self.weights is None else self.weights.numpy()

    def _standardised(self) -> tuple[Any, np.ndarray, float]:
        """Return the features, and the centre [width] and the scale that were taken out of them."""
        features, centre = _matrix(self.features), np.zeros(self.features.shape[1], np.float32)
        if issparse(features):
            return features, centre, 1.0
        if self.has_bias:
            centre = features.mean(0)
        scale = float(np.sqrt(np.square(features - centre).sum(1).mean())) or 1.0
        return (features - centre) / scale, centre, scale

    def _solve(
        self, features: Any, rows: Any, penalties: Iterable[float], tol: float = 1e-5
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the weight [width, labels] and bias [labels] that fit `rows` best, for each penalty."""
        features, targets, weights = features[rows], self.targets.numpy()[rows], self._weights()[rows]
        seen = np.unique(targets)
        # For two labels scikit-learn fits the difference of the logits, whose penalty is twice that of its two halves.
        is_binary = len(seen) == 2
        shares = np.array([-0.5, 0.5]) if is_binary else 1.0
        model = LogisticRegression(fit_intercept=self.has_bias, solver="newton-cg", tol=tol, warm_start=True)
        for penalty in penalties:
            weight, bias = np.zeros((features.shape[1], self.label_count)), np.full(self.label_count, UNSEEN_BIAS)
            bias[seen] = 0
            if len(seen) > 1:
                with warnings.catch_warnings():  # a row or two for each label is usual here
                    warnings.filterwarnings("ignore", "The number of unique classes")
                    model.set_params(C=(2 if is_binary else 1) / penalty).fit(features, targets, weights)
                weight[:, seen], bias[seen] = model.coef_.T * shares, model.intercept_ * shares
            yield weight, bias


def _matrix(features: Any) -> Any:
    return features.float().numpy() if isinstance(features, Tensor) else features.astype(np.float32)


def _folds(targets: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's fold. Groups are dealt out label by label, so that every fold has its share of each."""
    _, firsts, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), targets[firsts]))
    return np.argsort(order)[group_of_row] % FOLDS
