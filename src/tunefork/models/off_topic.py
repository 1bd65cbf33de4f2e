"""The rule by which a classifier tells that a text is like none of its labels."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.loading import hub
from tunefork.runtime.errors import TuneforkError

RULE_FILE = "off_topic.safetensors"
CONFIG_KEY = "has_off_topic_rule"  # so that the Hub is not asked for the file of every classifier
MARKED_SHARE = 0.05  # of the texts that do belong to a label


@dataclass(frozen=True)
class OffTopicRule:
    """A text is off topic if its mean token state is further, by cosine, from every label than that label allows."""

    directions: Tensor  # [labels, width], of length 1
    thresholds: Tensor  # [labels]

    @classmethod
    def fit(cls, vectors: Tensor, targets: Tensor, label_count: int, unseen: Tensor | None = None) -> "OffTopicRule":
        """Find the labels' directions, and the cosine that all but `MARKED_SHARE` of their texts reach.

        That is measured on `unseen` vectors if there are any, and else on each of `vectors`, left out of its labels.
        `targets` are [rows] of numbers, or [rows, labels] of bool.
        """
        has = targets if targets.ndim == 2 else targets[:, None] == torch.arange(label_count)
        unit, (rows, labels) = F.normalize(vectors), has.nonzero().t()
        sums = _sums(unit[rows], labels, label_count)
        rule = cls(F.normalize(sums), unit.new_zeros(label_count))
        if unseen is not None:
            return rule.marking_few_of(rule.nearest(unseen))
        own = (F.normalize(sums[labels] - unit[rows]) * unit[rows]).sum(1)
        return rule.marking_few_of((unit @ rule.directions.t()).index_put_((rows, labels), own).amax(1)[has.any(1)])

    def nearest(self, vectors: Tensor) -> Tensor:
        """[texts]: the cosine to the nearest label."""
        return (F.normalize(vectors) @ self.directions.t()).amax(1)

    def marking_few_of(self, cosines: Tensor) -> "OffTopicRule":
        """The same directions, with a threshold that all but `MARKED_SHARE` of these `nearest` cosines reach."""
        return OffTopicRule(self.directions, _lowest(cosines).repeat(len(self.directions)))

    def with_described(self, labels: Tensor, descriptions: Tensor, vectors: Tensor, own: Tensor) -> "OffTopicRule":
        """Add `labels` that have no rows, by the vectors of their `descriptions`.

        A text is further from a description than from the mean of other texts. So these labels allow the cosine
        that `vectors` of other labels' texts reach with their `own` descriptions, if there are any.
        """
        directions, cosines = (
            self.directions.index_copy(0, labels, F.normalize(descriptions)),
            F.cosine_similarity(vectors, own),
        )
        thresholds = self.thresholds.index_fill(0, labels, _lowest(cosines)) if len(cosines) else self.thresholds
        return OffTopicRule(directions, thresholds)

    def __call__(self, vectors: Tensor) -> Tensor:
        """[texts] of bool, for vectors [texts, width] on the CPU."""
        return (F.normalize(vectors) @ self.directions.t() - self.thresholds).amax(1) < 0

    def save(self, folder: Path) -> None:
        safetensors.torch.save_file(vars(self), folder / RULE_FILE)

    @classmethod
    def load(cls, name: str, config: Any) -> "OffTopicRule | None":
        """The rule of the classifier in a folder or on the Hub, if it has one."""
        if not getattr(config, CONFIG_KEY, False) or not (files := hub.fetch(name, RULE_FILE)):
            return None
        try:
            return cls(**safetensors.torch.load_file(files[0]))
        except (safetensors.SafetensorError, TypeError) as error:
            advice = "Restore it, or delete it to classify without the column off_topic."
            raise TuneforkError(f"{files[0]} is damaged: {error}", advice) from error


def label_directions(vectors: Tensor, targets: Tensor, label_count: int) -> Tensor:
    """[labels, width], of length 1: the mean direction of each label's `vectors`."""
    return F.normalize(_sums(F.normalize(vectors), targets, label_count))


def _sums(vectors: Tensor, targets: Tensor, label_count: int) -> Tensor:
    return vectors.new_zeros(label_count, vectors.shape[1]).index_add_(0, targets, vectors)


def _lowest(cosines: Tensor) -> Tensor:
    """The value that a new cosine of the same kind falls below with a chance of `MARKED_SHARE`, or else the least."""
    return cosines.kthvalue(max(1, math.floor(MARKED_SHARE * (len(cosines) + 1)))).values
