"""Training a classifier: fit a linear head on the frozen encoder, then, given enough rows, tune the whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunefork.classification.metrics import Scores
from tunefork.classification.objective import LabelObjective
from tunefork.classification.predicting import inputs_of
from tunefork.classification.starting import Start, fit_head
from tunefork.data.examples import Example, evenly_spaced, hold_out
from tunefork.models.classifier import ModelClassifier
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.progress import note
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.validation import Validation
from tunefork.training.weights import make_trainable, save_model

LEAST_ROWS_TO_TUNE = 1000
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 1000
MOST_HEAD_ROWS, LEAST_HEAD_ROWS_A_LABEL = 2000, 20  # where the whole model is tuned afterwards


@dataclass(frozen=True)
class Recipe:
    schedule: Schedule
    measure_every: int
    lora: int | None
    train_embeddings: bool
    balance: bool


def split_for_choosing(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """(rows to train on, rows on which the best step is chosen)."""
    return hold_out(examples, min(MOST_HELD_OUT, round(HELD_OUT_SHARE * len(examples))), seed)


def tune_classifier(
    start: Start,
    training: Sequence[Example],
    held_out: Sequence[Example],
    recipe: Recipe,
    compute: Compute,
    folder: Path,
) -> dict[str, Any]:
    """Train, going on from the checkpoint in `folder`, save the model there, and sum the outcome up as JSON values."""
    schedule, labels, loaded = recipe.schedule, start.labels, start.loaded
    reading = ModelClassifier(loaded, compute.fp32)
    rows, held_rows = inputs_of(reading, training), inputs_of(reading, held_out)
    if reading.cut:
        note(f"{reading.cut:,} of {len(rows) + len(held_rows):,} texts were cut to {reading.longest:,} tokens")
    targets = labels.targets(training)
    weights = _weights(targets, recipe.balance)

    def scores_of(true: Tensor, predicted: np.ndarray) -> Scores:
        pairs = zip(true.tolist(), predicted.tolist(), strict=True)
        return Scores.of(Counter((labels.names[one], labels.names[other]) for one, other in pairs), labels.names)

    scores, fixed = None, []
    if not start.has_trained_head:
        fixed = start.shape_head(rows, compute.fp32)
        some, shares = _head_rows(training, targets, MOST_HEAD_ROWS if schedule.steps else len(rows))
        exact = ModelClassifier(loaded, compute.fp32)
        predicted = fit_head(exact, [rows[row] for row in some], targets[some], weights[some] * shares, schedule.seed)
        scores = scores_of(targets[some], predicted)

    trained = Trained([])
    if schedule.steps:
        loaded = make_trainable(loaded, lora=recipe.lora, embeddings=recipe.train_embeddings, seed=schedule.seed)
        for module in fixed:
            module.requires_grad_(False)
    classifier = ModelClassifier(loaded, compute.fp32)

    @torch.no_grad()
    def measured() -> Scores:
        predicted = processes.spread(lambda some: classifier.logits(some).argmax(-1).tolist(), held_rows)
        return scores_of(labels.targets(held_out), np.array(predicted))

    if schedule.steps:
        name, key = ("macro F1", "macro_f1") if recipe.balance else ("accuracy", "accuracy")
        validation = Validation(name, lambda: getattr(measured(), key), recipe.measure_every) if held_out else None
        objective = LabelObjective(ModelClassifier(loaded, compute), rows, targets, weights)
        trained, scores = train(objective, loaded.model, schedule, folder, "Tuning", validation), None
    scores = measured() if held_out else scores
    save_model(loaded, folder)
    return trained.summary() | {
        "rows": len(training),
        "labels": labels.names,
        "accuracy": scores and scores.accuracy,
        "macro_f1": scores and scores.macro_f1,
        "measured_rows": scores.rows if scores else 0,
        "cross_validated": bool(scores and not held_out),
    }


def _head_rows(training: Sequence[Example], targets: Tensor, most: int) -> tuple[list[int], Tensor]:
    """About `most` rows, with enough of each rare label, and factors for their weights that keep the labels' shares."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, example in enumerate(training):
        groups[example.label].append(row)
    some = [
        row
        for _, group in sorted(groups.items())
        for row in evenly_spaced(group, max(LEAST_HEAD_ROWS_A_LABEL, most * len(group) // len(training)))
    ]
    shares = (torch.bincount(targets) / len(targets)) / (torch.bincount(targets[some]) / len(some))
    return some, shares[targets[some]]


def _weights(targets: Tensor, balance: bool) -> Tensor:
    """[rows], with a mean of 1. With `balance`, every label weighs the same in all."""
    weights = 1 / torch.bincount(targets)[targets] if balance else torch.ones(len(targets))
    return weights / weights.mean()
