"""Tuning on rows that are too few to hold any out, where the frozen encoder serves them badly.

Copies of the model are tuned on all but a fold each. Their logits for that fold say whether tuning helps, and then
stand in for held-out rows: they give the figures, the calibration and the threshold for texts that are off topic.
"""

import copy
import math
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from tunefork.classification.fitting import Fitted, encoded, fit_head, fit_rule, scale_logits
from tunefork.classification.head import folds_of
from tunefork.classification.linear import calibrate
from tunefork.classification.objective import tune_whole
from tunefork.classification.predicting import inputs_of
from tunefork.classification.rows import ClassifierOptions, Rows
from tunefork.models.classifier import ModelClassifier
from tunefork.models.loading import Loaded
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.full_disk import scratch_folder
from tunefork.runtime.progress import note
from tunefork.training.loop import Trained

WEAK_ACCURACY, LEAST_ROWS, MOST_ROWS, MOST_MEAN_TOKENS = 0.7, 24, 500, 64  # the last keeps it to a few minutes
FOLDS, PASSES, LEAST_STEPS, MOST_STEPS = 3, 8, 8, 24
MOST_LABELS = 20  # so few steps would see too little of each of more
LR_BY_WIDTH = 0.04  # 5e-5 for a width of 768


def is_worth_trying(classifier: ModelClassifier, rows: Rows, fitted: Fitted, last_layers_harm: bool) -> bool:
    """So it is where the head is weak, or where the encoder's last layers were found to work against these labels."""
    if (
        rows.labels.several
        or not LEAST_ROWS <= len(fitted.targets) < MOST_ROWS
        or not len({one.label for one in rows.real}) == len(rows.labels) <= MOST_LABELS
    ):
        return False
    is_short = np.mean([len(row) for row in inputs_of(classifier, rows.real)]) <= MOST_MEAN_TOKENS
    return bool(is_short and (last_layers_harm or (fitted.logits.argmax(1) == fitted.targets).mean() < WEAK_ACCURACY))


def tune_if_better(
    loaded: Loaded, compute: Compute, options: ClassifierOptions, rows: Rows, weights: np.ndarray, fitted: Fitted
) -> tuple[Fitted, Trained]:
    """`loaded` has the head `fitted`, and its weights that are to train require gradients."""
    labels, seed, exact = rows.labels, options.training.seed, ModelClassifier(loaded, compute.fp32)
    targets = labels.targets(rows.real)
    folds = folds_of(targets, list(map(tuple, inputs_of(exact, rows.real))), seed, FOLDS)
    (frozen, tuned), cosines = np.zeros((2, len(targets), len(labels))), torch.zeros(len(targets))
    note(f"the frozen encoder suits these labels badly, so tuning it is tried on {FOLDS} folds")
    for held in (folds == fold for fold in np.unique(folds[folds >= 0])):
        others, unseen = list(compress(rows.real, ~held)), list(compress(rows.real, held))
        part = replace(rows, real=others, synthetic=[], unlabelled=[])
        twin = replace(loaded, model=copy.deepcopy(loaded.model))
        classifier = ModelClassifier(twin, compute.fp32)
        head, inputs = fit_head(classifier, part, weights[~held], seed), inputs_of(classifier, unseen)
        frozen[held] = encoded(classifier, inputs)[0]
        _tune(twin, compute, options, part, weights[~held], head)
        logits, means = encoded(classifier := ModelClassifier(twin, compute.fp32), inputs)
        tuned[held], cosines[held] = logits, fit_rule(classifier, others, labels, None).nearest(means)
    measured = folds >= 0
    (_, before), (factor, after) = (
        calibrate(one[measured], targets[measured], weights[measured]) for one in (frozen, tuned)
    )
    if not processes.exchange(after < before * (1 - 0.5 / measured.sum() ** 0.5))[0]:
        note("it does not clearly help, so the encoder stays as it is")
        return fitted, Trained([])
    trained = _tune(loaded, compute, options, rows, weights, fitted)
    scale_logits(exact.model, factor)
    rule = fit_rule(ModelClassifier(loaded, compute.fp32), rows.real, labels, None).marking_few_of(
        cosines[torch.tensor(measured)]
    )
    return replace(fitted, rule=rule, targets=targets[measured], logits=factor * tuned[measured], folds=FOLDS), trained


def _tune(
    loaded: Loaded, compute: Compute, options: ClassifierOptions, rows: Rows, weights: np.ndarray, fitted: Fitted
) -> Trained:
    """So few steps keep no checkpoint."""
    passes = math.ceil(PASSES * (len(rows.real) + len(fitted.inputs)) / options.training.batch_size)
    lr = LR_BY_WIDTH / max(384, loaded.model.config.hidden_size)
    options = options.with_values({"steps": min(MOST_STEPS, max(LEAST_STEPS, passes)), "lr": lr})
    with scratch_folder() as folder:
        return tune_whole(loaded, compute, options, replace(rows, held_out=[]), weights, fitted, folder)
