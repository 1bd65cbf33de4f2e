"""Tuning a whole classifier to predict each row's label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tunefork.classification.fitting import Fitted
from tunefork.classification.metrics import are_right, tally_for
from tunefork.classification.predicting import inputs_of
from tunefork.classification.rows import ClassifierOptions, Rows
from tunefork.classification.several import with_thresholds
from tunefork.models.classifier import ModelClassifier, labelling
from tunefork.models.loading import Loaded
from tunefork.models.packing import Ids
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.training.checkpoint import Validation
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.objective import Loss, Visit

LEAST_ROWS_TO_CALIBRATE = 40
MOST_WINDOWS = 4  # of one row, whose activations are held together


@dataclass(frozen=True)
class LabelObjective:
    """The task's loss, weighted. Each packed batch goes backward at once, so long rows need no more memory."""

    classifier: ModelClassifier
    rows: Sequence[Ids]
    targets: Tensor  # as `Labels.targets` gives them; on the CPU, as is the next
    weights: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def loss(self, visits: Sequence[Visit], step: int) -> Loss:
        device, task, totals, found, order = self.classifier.compute.device, labelling(self.classifier), [], [], []
        for numbers in self.classifier.batches([self.rows[visit.row] for visit in visits]):
            chosen = [visits[number].row for number in numbers]
            logits = self.classifier.logits([self._shortened(self.rows[row]) for row in chosen])
            targets = self.targets[chosen].to(device)
            total = (task.loss(logits, targets) * self.weights[chosen].to(device)).sum()
            total.backward()
            totals.append(total.detach())
            found.append(logits.detach())
            order += chosen
        right = are_right(task.decisions(task.values(torch.cat(found).cpu().numpy())), self.targets[order].numpy())
        return Loss(sum(totals[1:], totals[0]), len(visits), {"accuracy": (int(right.sum()), len(visits))})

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
        others, shares = fitted.inputs, fitted.others.weights
        targets = fitted.others.targets if others else labels.targets([])
    else:
        others, targets = inputs_of(classifier, rows.synthetic), labels.targets(rows.synthetic)
        shares = np.full(len(others), len(rows.real) / max(len(rows.real), len(others)))
    inputs, targets = inputs_of(classifier, rows.real) + others, np.concatenate([labels.targets(rows.real), targets])
    objective = LabelObjective(classifier, inputs, torch.tensor(targets), torch.tensor([*weights, *shares]).float())
    held_out = inputs_of(classifier, rows.held_out)

    chooses_thresholds = labels.several and len(held_out) >= LEAST_ROWS_TO_CALIBRATE  # as the saved model's will be

    def measure() -> float:
        exact = ModelClassifier(loaded, compute.fp32)
        found = np.array(processes.spread(lambda some: list(exact.probabilities(some)), held_out))
        true = labels.targets(rows.held_out)
        task = with_thresholds(found, true, macro=options.balance) if chooses_thresholds else labelling(exact)
        return getattr(tally_for(task, labels.names).add(true, found).scores(), metric)

    metric = "macro_f1" if options.balance else "micro_f1" if labels.several else "accuracy"
    validation = Validation(metric.replace("_f1", " F1"), measure, training.eval_every or 1)
    schedule = Schedule.of(training, dropout=True)
    return train(objective, loaded.model, schedule, folder, "Tuning", validation if held_out else None)
