"""Predicting a row's label."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from tunefork.models.classifier import ModelClassifier
from tunefork.models.head import pick_logprobs
from tunefork.models.packing import Ids
from tunefork.training.objective import Loss, Visit


@dataclass(frozen=True)
class LabelObjective:
    """The weighted cross-entropy. Each packed batch goes backward at once, so long rows need no more memory."""

    classifier: ModelClassifier
    rows: Sequence[Ids]
    targets: Tensor  # [rows], on the CPU, as is the next
    weights: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        device, totals, right = self.classifier.compute.device, [], []
        for numbers in self.classifier.batches([self.rows[visit.row] for visit in visits]):
            chosen = [visits[number].row for number in numbers]
            logits, targets = (
                self.classifier.logits([self.rows[row] for row in chosen]),
                self.targets[chosen].to(device),
            )
            total = -(pick_logprobs(logits, targets) * self.weights[chosen].to(device)).sum()
            total.backward()
            totals.append(total.detach())
            right.append((logits.argmax(-1) == targets).sum())
        return Loss(sum(totals[1:], totals[0]), len(visits), {"accuracy": (sum(right), len(visits))})
