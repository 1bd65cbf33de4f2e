"""Tuning the encoder on few real rows and many model-written ones.

A head on a frozen encoder gains little from model-written rows, since their judge read them much as it does. They pay
by letting the encoder itself be tuned without learning the few real rows by heart. Each label has a learned prototype,
to which its rows are drawn. The head is then fitted again, to the real rows.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from scipy.special import softmax
from torch import Tensor, nn

from tunefork.classification.fitting import Fitted, Lesson, encoded, in_place_of_last_layer, set_last_layer
from tunefork.classification.head import Weighted
from tunefork.classification.linear import LEAST_SCALE, MOST_SCALE
from tunefork.classification.objective import LabelObjective
from tunefork.models.classifier import ModelClassifier
from tunefork.models.families.record import FastFamily, family_of
from tunefork.models.loading import Loaded
from tunefork.models.off_topic import OffTopicRule, label_directions
from tunefork.models.plain import without_wrapper
from tunefork.runtime.devices import Compute
from tunefork.training.checkpoint import stored_names
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.options import Training

TEMPERATURE = 0.12
LR_BY_WIDTH, PROTOTYPE_LR = 0.1, 1e-3  # the first is 1.3e-4 for a width of 768
REAL_SHARE = 0.375  # of a batch
PASSES, MOST_STEPS = 1.6, 200  # over the model-written rows
LEAST_WRITTEN, LEAST_WRITTEN_A_LABEL = 100, 8
TUNED_LAYERS = 8
KEPT_CHANGE = 0.5  # weights half-way to the tuned ones keep more of what the encoder knew, and do better
LONGER_TAIL = 1.3  # after tuning most texts lie close to their label, and a few of them far off
HELD_OUT_SHARE, MOST_HELD_OUT = 0.08, 96


class Prototypes(nn.Module):
    def __init__(self, directions: Tensor) -> None:
        super().__init__()
        self.directions = nn.Parameter(directions)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float(), dim=-1) @ F.normalize(self.directions).t() / TEMPERATURE


def has_enough_written(lesson: Lesson) -> bool:
    return len(lesson.written) >= max(LEAST_WRITTEN, LEAST_WRITTEN_A_LABEL * lesson.head.regression.label_count)


def tune_on_prototypes(
    loaded: Loaded, compute: Compute, training: Training, fitted: Fitted, folder: Path
) -> tuple[Fitted, Trained]:
    """`loaded` has the head `fitted`, and its weights that may train require gradients.

    No real row is left to calibrate on. So some model-written rows are held out, and on those the tuned classifier is
    made as confident as the frozen one was, and as ready to call a text off topic.
    """
    lesson = fitted.lesson
    order = np.random.default_rng(training.seed).permutation(len(lesson.written))
    unseen, written = (lesson.written[part] for part in np.split(order, [_held_out(len(order))]))
    unseen_inputs = [lesson.inputs[row] for row in unseen.rows]
    confidence = _confidence(lesson.linear(lesson.head.features[unseen.rows]) + lesson.head.prior)
    trained = _train(loaded, compute, training, lesson, written, folder)

    known = lesson.known + written[~np.isin(written.targets, lesson.head.real.targets)]  # of labels without real rows
    exact = ModelClassifier(loaded, compute.fp32)
    with in_place_of_last_layer(exact.model, nn.Identity()):
        features, means = encoded(exact, [*(lesson.inputs[row] for row in known.rows), *unseen_inputs])
    head = replace(lesson.head, features=features.numpy())
    linear = head.fit(replace(known, rows=np.arange(len(known))))
    linear = linear.times(_scale_for(confidence, linear(head.features[len(known) :]), lesson.head.prior))
    set_last_layer(exact.model, replace(linear, bias=linear.bias + lesson.head.prior))

    rule = OffTopicRule.fit(means[: len(known)], torch.from_numpy(known.targets), head.regression.label_count)
    before, after = fitted.rule.nearest(lesson.means[unseen.rows]), rule.nearest(means[len(known) :])
    deviations = LONGER_TAIL * (before.mean() - fitted.rule.thresholds.max()) / before.std().clamp(min=1e-6)
    threshold = after.mean() - deviations * after.std()
    return replace(fitted, rule=OffTopicRule(rule.directions, threshold.repeat(len(rule.directions)))), trained


def _train(
    loaded: Loaded, compute: Compute, training: Training, lesson: Lesson, written: Weighted, folder: Path
) -> Trained:
    head, model = lesson.head, loaded.model
    real = head.real + head.added
    repeats = max(1, round(len(written) * REAL_SHARE / (1 - REAL_SHARE) / len(real)))
    rows = real[np.tile(np.arange(len(real)), repeats)] + replace(written, weights=np.ones(len(written)))
    inputs, weights = [lesson.inputs[row] for row in rows.rows], rows.weights.clip(max=head.real.weights.max())
    steps = min(MOST_STEPS, math.ceil(PASSES * len(rows) / training.batch_size))
    lr = LR_BY_WIDTH / max(384, model.config.hidden_size)
    schedule = Schedule.of(replace(training, steps=steps, lr=lr), dropout=True)

    features, targets = torch.from_numpy(head.features[real.rows]), torch.from_numpy(real.targets)
    prototypes = Prototypes(label_directions(features, targets, head.regression.label_count).to(compute.device))
    _freeze_lower_layers(model, folder)
    starts = {one: one.detach().clone() for one in model.base_model.parameters() if one.requires_grad}
    with in_place_of_last_layer(model, prototypes):
        name = next(name for name, module in model.named_modules() if module is prototypes)
        objective = LabelObjective(
            ModelClassifier(loaded, compute), inputs, torch.from_numpy(rows.targets), torch.tensor(weights).float()
        )
        trained = train(objective, model, schedule, folder, "Tuning", lr_factors={name: PROTOTYPE_LR / lr})
    with torch.no_grad():
        for parameter, start in starts.items():
            parameter.copy_(start + KEPT_CHANGE * (parameter - start))
    return trained


def _freeze_lower_layers(model: Any, folder: Path) -> None:
    """That saves their backward pass. One more than `TUNED_LAYERS` is spared: the one that averages, frozen already.

    A run in `folder` that began before its family had a record goes on with the parameters that it has trained.
    """
    model, in_checkpoint = without_wrapper(model), stored_names(folder)
    if isinstance(family := family_of(model.config), FastFamily):
        layers = model.base_model.get_submodule(family.layers)
        upper = {parameter for layer in layers[-TUNED_LAYERS - 1 :] for parameter in layer.parameters()}
        upper |= {parameter for name, parameter in model.named_parameters() if name in in_checkpoint}
        for parameter in set(model.base_model.parameters()) - upper:
            parameter.requires_grad_(False)


def _held_out(written: int) -> int:
    return min(MOST_HELD_OUT, max(16, round(HELD_OUT_SHARE * written)))


def _confidence(logits: np.ndarray) -> float:
    return float(softmax(logits, 1).max(1).mean())


def _scale_for(confidence: float, logits: np.ndarray, prior: np.ndarray) -> float:
    def excess(scale: float) -> float:
        return _confidence(scale * logits + prior) - confidence

    return brentq(excess, LEAST_SCALE, MOST_SCALE) if excess(LEAST_SCALE) < 0 < excess(MOST_SCALE) else 1.0
