"""Training a classifier: fit a linear head to the frozen encoder, then, given enough rows, tune the whole."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from tunefork.classification.encoders import check_reads, choose_encoder
from tunefork.classification.few_rows import is_worth_trying, tune_if_better
from tunefork.classification.fitting import Fitted, encoded, fit_head, fit_rule, has_bias, scale_logits
from tunefork.classification.labelled import warn_of_rare_labels
from tunefork.classification.linear import calibrate
from tunefork.classification.metrics import Scores, cross_validated_interval, tally_for
from tunefork.classification.objective import LEAST_ROWS_TO_CALIBRATE, tune_whole
from tunefork.classification.predicting import inputs_of
from tunefork.classification.prototypes import has_enough_written, tune_on_prototypes
from tunefork.classification.rows import ClassifierOptions, Rows, report_several_labels, texts_of_several_labels
from tunefork.classification.several import calibrate_sets, with_thresholds
from tunefork.classification.starting import Start
from tunefork.data.examples import by_label, evenly_spaced, label_counts
from tunefork.models.classifier import ModelClassifier, labelling
from tunefork.models.off_topic import CONFIG_KEY
from tunefork.models.tasks import PAIR_KEY, THRESHOLDS_KEY, Labelling, SeveralLabels
from tunefork.runs.run import Run, open_run
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note
from tunefork.training.job import Tuned
from tunefork.training.loop import Trained
from tunefork.training.options import Training
from tunefork.training.weights import save_model

DEFAULT_LR, LEAST_STEPS, ROWS_FOR_ONE_EPOCH = 5e-5, 100, 20_000
# Tuning must be checked on rows that it has not seen. With fewer rows, it gains less than holding those out costs.
LEAST_ROWS_TO_TUNE, LEAST_ROWS_A_LABEL_TO_TUNE = 500, 30
HELD_OUT_SHARE, LEAST_HELD_OUT, MOST_HELD_OUT = 0.1, 100, 1000
MOST_HEAD_ROWS, LEAST_HEAD_ROWS_A_LABEL = 2000, 20  # where the whole model is tuned afterwards
TUNED_KEY = "encoder_is_tuned"  # in the saved config


@dataclass(frozen=True)
class TunedClassifier(Tuned):
    labels: list[str]
    accuracy: float | None  # on real rows that did not shape the model, as are the next three; None if there are none
    interval: tuple[float, float] | None
    macro_f1: float | None
    calibration_error: float | None
    measured_rows: int
    cross_validated: bool
    synthetic_rows: int
    helped_by: list[str]  # among names, descriptions and unlabelled
    micro_f1: float | None = None  # where a row may have several labels, as is the next
    thresholds: dict[str, float] | None = None


def run(options: ClassifierOptions, *, stage_of: str | None = None) -> TunedClassifier:
    """Train a classifier. `stage_of` is the command whose run this one is a part of."""
    with open_run(Path(options.out), "tune classifier", stage_of=stage_of) as run:
        options = run.reconcile(options, resume=options.resume)
        rows, compute, seed = Rows.read(options, started=run.started), options.compute(), options.training.seed
        if options.model is None:
            options = run.settle(options, model=choose_encoder(rows.real, compute.fp32, seed))
        run.check(**rows.digests)
        if run.result is None:
            start = Start.of(options.model, options.tokenizer, rows.labels, compute, seed)
            _check_rows(rows, start)
            rows, training = _plan(
                run, options.training, replace(rows.without_needless(), labels=start.labels), start, compute
            )
            _tune(run, replace(options, training=training), start, rows, compute)
        result = run.record["result"]
        result = result | {"interval": result["interval"] and tuple(result["interval"])}
        return TunedClassifier(**result, skipped=rows.reader.skipped, out=str(options.out))


def _check_rows(rows: Rows, start: Start) -> None:
    check_reads(start.loaded, rows.real, rows.held_out)
    if start.has_trained_head and (rows.unlabelled or rows.labels.descriptions):
        problem = f"--labels and --unlabelled are for fitting a new head, and {start.loaded.name} has one"
        raise TuneforkError(problem, "Leave them out, or start from an encoder.")
    warn_of_rare_labels(rows.real)
    report_several_labels(rows.real)


def _plan(run: Run, training: Training, rows: Rows, start: Start, compute: Compute) -> tuple[Rows, Training]:
    """Decide whether the whole model is tuned. If so, hold rows out to check it on, and settle the schedule."""
    is_new = not run.record.get("measures_on_any_row")  # a stored run keeps the rows it began with
    rows = rows.with_clean_eval(ModelClassifier(start.loaded, compute)) if is_new else rows
    count, counts = len(rows.real), label_counts(rows.real)
    for_tuning = {"lr": training.lr, "lora": training.lora, "train_embeddings": training.train_embeddings}
    asked = [name for name, value in for_tuning.items() if value]
    suits = counts.total() >= LEAST_ROWS_A_LABEL_TO_TUNE * len(counts) and len(counts) == len(rows.labels)
    by_default = start.has_trained_head or (count >= LEAST_ROWS_TO_TUNE and (suits or bool(asked)))
    if not (training.epochs or (by_default if training.steps is None else training.steps)):
        if asked:
            problem = f"{flag(asked[0])} has no effect where only the head is fitted"
            raise TuneforkError(problem, "Give --epochs or --steps to tune the whole model, or leave it out.")
        return rows, training
    if not rows.held_out:
        least = LEAST_HELD_OUT * (is_new and count >= LEAST_ROWS_TO_TUNE)
        wanted = min(MOST_HELD_OUT, max(least, round(HELD_OUT_SHARE * count)))
        rows = rows.holding_out(wanted, training.seed, texts_of_several_labels(rows.real) if is_new else ())
    epochs = 1 if count >= ROWS_FOR_ONE_EPOCH else 2
    if count >= LEAST_ROWS_TO_TUNE:
        epochs = max(epochs, round(LEAST_STEPS * training.batch_size / len(rows.real)))
    return rows, training.resolved_for(len(rows.real), float(epochs), DEFAULT_LR)


def _tune(run: Run, options: ClassifierOptions, start: Start, rows: Rows, compute: Compute) -> None:
    """Fit the head, tune the whole model if there are steps, and save it. Only the steps run in `compute`."""
    training, labels, loaded = options.training, start.labels, start.loaded
    how = f"a linear head, then {training.steps:,} steps" if training.steps else "a linear head on the frozen encoder"
    how = f"{training.steps:,} steps" if start.has_trained_head else how
    written = f" and {len(rows.synthetic):,} model-written ones" * bool(rows.synthetic)
    note(f"{loaded.name} on {compute}: {len(rows.real):,} rows{written}, {len(labels):,} labels, {how}")
    # A checkpoint from before this entry has a second pooling layer on an earlier classifier, and needs it again.
    run.record["reuses_pooling"] = run.record.get("reuses_pooling", False) or not run.started
    run.begin(options)  # without steps where they are left to a trial on the rows
    weights = _weights(labels.targets(rows.real), options.balance)
    some, shares = _head_rows(rows, MOST_HEAD_ROWS if training.steps else len(rows.real))
    sample = replace(rows, real=[rows.real[row] for row in some])
    fitted, fixed, trained = None, [], Trained([])
    if not start.has_trained_head:
        if run.record["reuses_pooling"]:
            start.reuse_pooling()
        fixed = start.shape_head(rows.real, compute.fp32, training.seed, cuts_layers=not training.steps)
        fitted = fit_head(ModelClassifier(loaded, compute.fp32), sample, weights[some] * shares, training.seed)
    if fitted and labels.several:
        _choose_thresholds(loaded.model.config, fitted.logits, fitted.targets, options)
    tries = draws = False
    if fitted and training.steps is None:
        tries = is_worth_trying(ModelClassifier(loaded, compute), sample, fitted, start.last_layers_harm)
        draws = has_enough_written(fitted.lesson)
    if training.steps or tries or draws:
        loaded = options.trainable(loaded)
        for module in fixed:
            module.requires_grad_(False)
        if fitted and tries:
            fitted, trained = tune_if_better(loaded, compute, options, sample, weights[some], fitted)
        elif fitted and draws:
            note(f"the encoder is tuned too, with {len(fitted.lesson.written):,} of the model-written rows")
            fitted, trained = tune_on_prototypes(loaded, compute, training, fitted, run.path)
        else:
            trained = tune_whole(loaded, compute, options, rows, weights, fitted, run.path)

    exact, scores, unseen = ModelClassifier(loaded, compute.fp32), None, None
    task = labelling(exact)
    if rows.held_out:
        targets, (found, unseen) = labels.targets(rows.held_out), encoded(exact, inputs_of(exact, rows.held_out))
        logits = found.double().numpy()
        if training.steps and len(targets) >= LEAST_ROWS_TO_CALIBRATE:
            logits = _calibrated(exact.model, logits, targets)
            task = _choose_thresholds(exact.model.config, logits, targets, options) if labels.several else task
        scores = tally_for(task, labels.names).add(targets, task.values(logits)).scores()
    config = exact.model.config
    # What an earlier run has trained may have seen these very rows. A release that did not say may have tuned it all.
    is_ours = getattr(config, CONFIG_KEY, False) or start.was_classifier
    was_tuned = getattr(config, TUNED_KEY, is_ours)
    knows_rows = is_ours and (start.has_trained_head or was_tuned)
    setattr(config, TUNED_KEY, was_tuned or bool(trained.history))
    if knows_rows and rows.held_out_of_data:
        scores = None
    if fitted and not training.steps:
        rule = fitted.rule
    else:
        rule = fit_rule(exact, sample.real, labels, unseen if len(rows.held_out) >= LEAST_ROWS_TO_CALIBRATE else None)
    _describe(config, rows)

    def save(folder: Path) -> None:
        save_model(loaded, folder)
        rule.save(folder)

    run.save(save)
    run.finish(trained.summary() | _figures(options, rows, task, scores, fitted, validates=not knows_rows))


def _calibrated(model: Any, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Calibrate the model on the `logits` of held-out rows, and return them as it then gives them."""
    if targets.ndim == 2:
        factor, shift, _ = calibrate_sets(logits, targets, has_bias(model))
    else:
        factor, shift = calibrate(logits, targets, np.ones(len(targets)))[0], 0.0
    scale_logits(model, factor, shift)
    return factor * logits + shift


def _choose_thresholds(
    config: Any, logits: np.ndarray, targets: np.ndarray, options: ClassifierOptions
) -> SeveralLabels:
    """Choose them on the `logits` of rows that were held out, and store them."""
    task = with_thresholds(expit(logits), targets, macro=options.balance)
    setattr(config, THRESHOLDS_KEY, list(task.thresholds))
    return task


def _describe(config: Any, rows: Rows) -> None:
    """Put into the config what using the classifier takes besides its weights."""
    setattr(config, CONFIG_KEY, True)
    vars(config).pop(PAIR_KEY, None)
    if rows.reader.pair:
        setattr(config, PAIR_KEY, [rows.reader.text, rows.reader.pair])


def _figures(
    options: ClassifierOptions,
    rows: Rows,
    task: Labelling,
    scores: Scores | None,
    fitted: Fitted | None,
    *,
    validates: bool,
) -> dict[str, Any]:
    """The result as JSON values, from the `scores` on held-out rows or, if it `validates`, from the head's folds."""
    cross_validated, validates = False, validates and rows.has_real_rows and not options.training.steps
    if rows.held_out_of_data and (rows.synthetic or not rows.has_real_rows):
        scores = None  # a model-written row is a relative of every row that its writer or its judge has seen
    elif not scores and fitted and len(fitted.targets) and validates:
        scores = tally_for(task, rows.labels.names).add(fitted.targets, task.values(fitted.logits)).scores()
        cross_validated = True
        scores = replace(scores, interval=cross_validated_interval(scores.accuracy, scores.rows, fitted.folds))
    names = ("accuracy", "interval", "macro_f1", "micro_f1", "calibration_error")
    figures: dict[str, Any] = {name: scores and getattr(scores, name) for name in names}
    if isinstance(task, SeveralLabels):
        figures["thresholds"] = dict(zip(rows.labels.names, task.thresholds, strict=True))
    return figures | {
        "rows": len(rows.real),
        "labels": rows.labels.names,
        "measured_rows": scores.rows if scores else 0,
        "cross_validated": cross_validated,
        "synthetic_rows": len(rows.synthetic) + rows.needless + len(rows.real) * (not rows.has_real_rows),
        "helped_by": fitted.helpers if fitted else [],
    }


def _head_rows(rows: Rows, most: int) -> tuple[list[int], np.ndarray]:
    """About `most` real rows, with enough of each rare label, and factors for their weights that keep its share."""
    places, some, shares = {example.number: row for row, example in enumerate(rows.real)}, [], []
    for _, group in sorted(by_label(rows.real, in_strata=True).items()):
        chosen = evenly_spaced(group, max(LEAST_HEAD_ROWS_A_LABEL, most * len(group) // len(rows.real)))
        some += [places[example.number] for example in chosen]
        shares += [len(group) / len(chosen)] * len(chosen)
    return some, np.array(shares) / np.mean(shares)


def _weights(targets: np.ndarray, balance: bool) -> np.ndarray:
    """[rows], with a mean of 1. With `balance`, every label weighs the same in all, if rows have one each."""
    weights = 1 / np.bincount(targets)[targets] if balance and targets.ndim == 1 else np.ones(len(targets))
    return weights / weights.mean()
