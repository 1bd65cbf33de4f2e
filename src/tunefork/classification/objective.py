"""Tuning a whole classifier to predict each row's label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tunefork.classification.fitting import Fitted
from tunefork.classification.metrics import Tally
from tunefork.classification.predicting import inputs_of
from tunefork.classification.rows import ClassifierOptions, Rows
from tunefork.models.classifier import ModelClassifier
from tunefork.models.head import pick_logprobs
from tunefork.models.loading import Loaded
from tunefork.models.packing import Ids
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.training.checkpoint import Validation
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.objective import Loss, Visit

MOST_WINDOWS = 4  # of one row, whose activations are held together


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
            logits = self.classifier.logits([self._shortened(self.rows[row]) for row in chosen])
            targets = self.targets[chosen].to(device)
            total = -(pick_logprobs(logits, targets) * self.weights[chosen].to(device)).sum()
            total.backward()
            totals.append(total.detach())
            right.append((logits.argmax(-1) == targets).sum())
        return Loss(sum(totals[1:], totals[0]), len(visits), {"accuracy": (sum(right), len(visits))})

    def _shortened(self, row: Ids) -> Ids:
        """A very long row's beginning and end."""
        half = MOST_WINDOWS * (self.classifier.longest - len(self.classifier.frame)) // 2
        return row if len(row) <= 2 * half else [*row[:half], *row[-half:]]


def tune_whole(
    loaded: Loaded,
    compute: Compute,
    options: ClassifierOptions,
    rows: Rows,
    weights: np.ndarray,
    fitted: Fitted | None,
    folder: Path,
) -> Trained:
    """Train, and keep the step that does best on the held-out rows, which may be the start."""
    classifier, labels, training = ModelClassifier(loaded, compute), rows.labels, options.training
    if fitted:
        others, targets, shares = fitted.inputs, fitted.others.targets, fitted.others.weights
    else:
        others, targets = inputs_of(classifier, rows.synthetic), labels.targets(rows.synthetic)
        shares = np.full(len(others), len(rows.real) / max(len(rows.real), len(others)))
    inputs, targets = inputs_of(classifier, rows.real) + others, np.concatenate([labels.targets(rows.real), targets])
    objective = LabelObjective(classifier, inputs, torch.tensor(targets), torch.tensor([*weights, *shares]).float())
    held_out = inputs_of(classifier, rows.held_out)

    def measure() -> float:
        exact = ModelClassifier(loaded, compute.fp32)
        found = np.array(processes.spread(lambda some: list(exact.probabilities(some)), held_out))
        scores = Tally(labels.names).add(labels.targets(rows.held_out), found).scores()
        return scores.macro_f1 if options.balance else scores.accuracy

    validation = Validation("macro F1" if options.balance else "accuracy", measure, training.eval_every or 1)
    schedule = Schedule.of(training, dropout=True)
    return train(objective, loaded.model, schedule, folder, "Tuning", validation if held_out else None)
