"""Logistic regression on fixed features, solved to its optimum, with the penalty chosen by cross-validation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.02)  # on the summed loss, for features of mean squared norm 1
SHARPENINGS = tuple(2 ** (power / 2) for power in range(-2, 9))
FOLDS, MOST_ITERATIONS = 5, 60


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [width, labels]
    bias: Tensor  # [labels]

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


@dataclass(frozen=True)
class Choice:
    """A strong penalty ranks labels well but leaves all probabilities near chance, so the logits are then sharpened."""

    penalty: float
    sharpening: float
    predictions: np.ndarray  # [rows]: each by a head that did not see the row


@dataclass(frozen=True)
class Problem:
    """All on the CPU."""

    features: Tensor  # [rows, width], dense or sparse
    targets: Tensor  # [rows]
    label_count: int
    weights: Tensor | None = None  # [rows]
    has_bias: bool = True

    def choose(self, seed: int, groups: np.ndarray | None = None) -> Choice:
        """Rows with the same number in `groups`, such as copies of a text, are never on both sides of a fold."""
        rows = torch.arange(len(self.targets))
        folds = _folds(self.targets.numpy(), rows.numpy() if groups is None else groups, seed)
        weights = self._weights()
        taught = weights[:, None] * (folds[:, None] != torch.arange(FOLDS)).float()  # [rows, folds]
        # A row that is alone in its label cannot be predicted, and its great loss would flatten every probability.
        known = torch.zeros(self.label_count, FOLDS).index_add_(0, self.targets, taught)[self.targets, folds] > 0
        weights = weights * known
        features, _, _ = self._standardised()
        scored, solution = [], None
        for penalty in PENALTIES:
            solution = self._solve(features, taught, penalty, solution)
            logits = _logits(features, *solution)[rows, folds]
            for sharpening in SHARPENINGS:
                loss = -(weights * (sharpening * logits).log_softmax(-1)[rows, self.targets]).sum()
                scored.append((float(loss), Choice(penalty, sharpening, logits.argmax(-1).numpy())))
        return min(scored, key=lambda entry: entry[0])[1]

    def fit(self, choice: Choice) -> Linear:
        features, centre, scale = self._standardised()
        weight, bias = self._solve(features, self._weights()[:, None], choice.penalty, None)
        weight = choice.sharpening * weight[:, 0] / scale
        return Linear(weight, choice.sharpening * bias[0] - centre @ weight)

    def _weights(self) -> Tensor:
        return torch.ones(len(self.targets)) if self.weights is None else self.weights

    def _standardised(self) -> tuple[Tensor, Tensor, float]:
        """The features, and the centre [width] and the scale that were taken out of them."""
        features, centre = self.features, torch.zeros(self.features.shape[1])
        if features.is_sparse:
            return features, centre, 1.0
        if self.has_bias:
            centre = features.mean(0)
        scale = float((features - centre).square().sum(1).mean().sqrt()) or 1.0
        return (features - centre) / scale, centre, scale

    @torch.no_grad()
    def _solve(
        self, features: Tensor, weights: Tensor, penalty: float, start: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """One head for each column of `weights` [rows, heads], all at once: [width, heads, labels], [heads, labels]."""
        shape = (weights.shape[1], self.label_count)
        weight, bias = start or (torch.zeros(features.shape[1], *shape), torch.zeros(shape))
        wanted = torch.nn.functional.one_hot(self.targets, self.label_count)[:, None].float()
        transposed = features.t().coalesce() if features.is_sparse else features.t()
        # A bias meets every row with a feature of size 1, and so needs far smaller steps than the weights.
        bias_unit = len(self.targets) ** -0.25 * self.has_bias
        bias = bias / (bias_unit or 1)

        def loss() -> Tensor:
            logprobs = _logits(features, weight, bias * bias_unit).log_softmax(-1)
            errors = (logprobs.exp() - wanted) * weights[:, :, None]
            weight.grad = (transposed @ errors.flatten(1)).view_as(weight) + penalty * weight
            bias.grad = errors.sum(0) * bias_unit
            return penalty / 2 * weight.square().sum() - ((logprobs * wanted).sum(-1) * weights).sum()

        options = {"tolerance_grad": 1e-3, "tolerance_change": 1e-4, "line_search_fn": "strong_wolfe"}
        torch.optim.LBFGS([weight, bias], max_iter=MOST_ITERATIONS, history_size=8, **options).step(loss)  # type: ignore[arg-type]
        return weight, bias * bias_unit


def _logits(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[rows, heads, labels]."""
    return (features @ weight.flatten(1)).unflatten(1, bias.shape) + bias


def _folds(targets: np.ndarray, groups: np.ndarray, seed: int) -> Tensor:
    """[rows]: groups are dealt out label by label, so that every fold has its share of each."""
    _, firsts, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), targets[firsts]))
    return torch.from_numpy(np.argsort(order)[group_of_row] % FOLDS)
