"""What a classifier's outputs mean: one label of many, several labels, or a score.

A task turns logits into probabilities and decisions, gives the loss, and says how far a judge agrees with a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch.nn.functional as F
from scipy.special import expit, softmax
from torch import Tensor

from tunefork.models.head import pick_logprobs
from tunefork.runtime.errors import TuneforkError

THRESHOLDS_KEY, PAIR_KEY = "thresholds", "pair_columns"  # in the config of a classifier that `tune classifier` made


@dataclass(frozen=True)
class OneLabel:
    problem_type: ClassVar = "single_label_classification"

    def values(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities [rows, labels]. A single logit is that of the second of two labels."""
        return softmax(np.pad(logits.astype(float), ((0, 0), (int(logits.shape[1] == 1), 0))), 1)

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """[rows]: the number of each row's label, in the form that targets have."""
        return probabilities.argmax(1)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[rows]."""
        return -pick_logprobs(logits, targets)

    def margins(self, probabilities: np.ndarray, wanted: Sequence[int], among: Sequence[int]) -> np.ndarray:
        """[rows], from -1 to 1: the probability of the one `wanted` label less that of its strongest rival."""
        return probabilities[:, wanted[0]] - np.delete(probabilities, wanted, 1).max(1)


@dataclass(frozen=True)
class SeveralLabels:
    problem_type: ClassVar = "multi_label_classification"
    thresholds: Sequence[float]  # [labels]: a row has each label whose probability reaches its own

    @classmethod
    def even(cls, count: int) -> "SeveralLabels":
        return cls([0.5] * count)

    def values(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits.astype(float))

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """[rows, labels] of bool."""
        return probabilities >= np.array(self.thresholds)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (F.softplus(logits) - logits * targets.float()).sum(1)

    def margins(self, probabilities: np.ndarray, wanted: Sequence[int], among: Sequence[int]) -> np.ndarray:
        """Positive if the `wanted` labels are found and no other of `among`. It is that of the most doubtful one."""
        thresholds = np.array(self.thresholds)
        beyond = (probabilities - thresholds) / np.where(probabilities < thresholds, thresholds, 1 - thresholds)
        return np.where(np.isin(among, wanted), beyond[:, among], -beyond[:, among]).min(1)


@dataclass(frozen=True)
class Score:
    """The outputs are numbers with a meaning of their own, as in regression and in a reward model."""

    problem_type: ClassVar = "regression"

    def values(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(float)


Labelling: TypeAlias = OneLabel | SeveralLabels
Task: TypeAlias = Labelling | Score


def task_of(config: Any, name: str, *, needs_labels: bool = False) -> Task:
    """The task that `config` declares. One output and no declaration is a score, or a logit where labels are needed."""
    declared, count = getattr(config, "problem_type", None), config.num_labels
    if declared == SeveralLabels.problem_type:
        thresholds = getattr(config, THRESHOLDS_KEY, None) or [0.5] * count
        if len(thresholds) != count or not all(isinstance(one, float) and 0 < one < 1 for one in thresholds):
            problem = f"the config of {name} has the {THRESHOLDS_KEY} {str(thresholds)[:80]}"
            raise TuneforkError(problem, f"They must be {count} numbers between 0 and 1, one for each label.")
        return SeveralLabels(thresholds)
    if declared == Score.problem_type and needs_labels:
        raise TuneforkError(
            f"{name} gives a score and no label: its config has the problem_type {declared!r}",
            "`classify` writes such scores, and `tune reward` without --label and --label-map pays by them.",
            "Here, name a classifier, or a function that turns the scores into probabilities.",
        )
    return Score() if declared == Score.problem_type or (count == 1 and not needs_labels) else OneLabel()
