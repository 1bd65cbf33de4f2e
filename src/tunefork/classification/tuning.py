"""Training a classifier: fit a linear head on the frozen encoder, then, given enough rows, tune the whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from tunefork.classification.labelled import Labels, Scores
from tunefork.classification.starting import Start, fit_head
from tunefork.classification.streaming import inputs_of
from tunefork.data.examples import Example, ExampleReader, digest, evenly_spaced, hold_out
from tunefork.models.classifier import ModelClassifier
from tunefork.models.head import pick_logprobs
from tunefork.models.language_fit import warn_of_misfit
from tunefork.models.packing import Ids
from tunefork.runs.run import Run, open_run
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note, warn
from tunefork.training.checkpoint import Validation
from tunefork.training.job import TableTuningOptions, Tuned
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.objective import Loss, Visit
from tunefork.training.options import Training
from tunefork.training.weights import save_model

DEFAULT_LR, DEFAULT_EPOCHS, LEAST_ROWS_TO_TUNE = 5e-5, 2.0, 1000
HELD_OUT_SHARE, MOST_HELD_OUT, MOST_EVAL_ROWS = 0.1, 1000, 5000
MOST_HEAD_ROWS, LEAST_HEAD_ROWS_A_LABEL = 2000, 20  # where the whole model is tuned afterwards


class ClassifierOptions(TableTuningOptions):
    label: str | None
    ids: str | None
    balance: bool


@dataclass(frozen=True)
class TunedClassifier(Tuned):
    labels: list[str]
    accuracy: float | None  # on rows that the model did not train on, as is the next
    macro_f1: float | None
    measured_rows: int
    cross_validated: bool


def run(options: ClassifierOptions, *, stage_of: str | None = None) -> TunedClassifier:
    """Train a classifier. `stage_of` is the command whose run this one is a part of."""
    with open_run(Path(options.out), "tune classifier", stage_of=stage_of) as run:
        options, seed = run.reconcile(options, resume=options.resume), options.training.seed
        tables = options.tables()
        readers = [ExampleReader.find(table, options.text, options.ids).labelled(options.label) for table in tables]
        for reader in readers:
            reader.decode = lambda ids: " ".join(map(str, ids))  # rows of ids need a text only to tell copies apart
        examples = readers[0].sample(options.limit, seed)
        held_out = [] if options.eval is None else readers[1].sample(MOST_EVAL_ROWS, seed)
        run.check(data=digest(examples), eval=digest(held_out))
        if run.result is None:
            labels = Labels.of(examples, str(readers[0].label), tables[0].name)
            labels.check(held_out, tables[-1].name)
            known = {example.text for example in examples}
            if shared := sum(example.text in known for example in held_out):
                warn(f"{shared:,} of the {len(held_out):,} rows of --eval are also in DATA, so accuracy is inflated")
            compute = options.compute()
            start = Start.of(options.model, options.tokenizer, labels, compute, seed)
            if readers[0].text:
                warn_of_misfit(start.loaded, [example.text for example in examples], "encoder")
            training = replace(options.training, steps=0)
            if _tunes_whole_model(options.training, start.has_trained_head or len(examples) >= LEAST_ROWS_TO_TUNE):
                if options.eval is None:
                    count = min(MOST_HELD_OUT, round(HELD_OUT_SHARE * len(examples)))
                    examples, held_out = hold_out(examples, count, seed)
                training = options.training.resolved_for(len(examples), DEFAULT_EPOCHS, DEFAULT_LR)
            _tune(run, replace(options, training=training), start, examples, held_out, compute)
        return TunedClassifier(**run.record["result"], skipped=readers[0].skipped, out=str(options.out))


def _tunes_whole_model(training: Training, by_default: bool) -> bool:
    if training.epochs or (by_default if training.steps is None else training.steps):
        return True
    for_tuning = {"lr": training.lr, "lora": training.lora, "train_embeddings": training.train_embeddings}
    if unused := [name for name, value in for_tuning.items() if value]:
        problem = f"{flag(unused[0])} has no effect where only the head is fitted"
        raise TuneforkError(problem, "Give --epochs or --steps to tune the whole model, or leave it out.")
    return False


def _tune(
    run: Run, options: ClassifierOptions, start: Start, examples: list[Example], held: list[Example], compute: Compute
) -> None:
    """Fit the head, tune the whole model if there are steps, and save it. Only the steps run in `compute`."""
    training, labels, loaded = options.training, start.labels, start.loaded
    how = f"a linear head, then {training.steps:,} steps" if training.steps else "a linear head on the frozen encoder"
    how = f"{training.steps:,} steps" if start.has_trained_head else how
    note(f"{loaded.name} on {compute}: {len(examples):,} rows, {len(labels):,} labels, {how}")
    run.begin(options)
    exact = ModelClassifier(loaded, compute.fp32)
    rows, held_rows = inputs_of(exact, examples), inputs_of(exact, held)
    if exact.cut:
        note(f"{exact.cut:,} of {len(rows) + len(held_rows):,} texts were cut to {exact.longest:,} tokens")
    targets = labels.targets(examples)
    weights = _weights(targets, options.balance)

    def scores_of(true: Tensor, predicted: Sequence[int]) -> Scores:
        pairs = zip(true.tolist(), predicted, strict=True)
        return Scores.of(Counter((labels.names[one], labels.names[other]) for one, other in pairs), labels.names)

    @torch.no_grad()
    def measured() -> Scores:
        classifier = ModelClassifier(loaded, compute.fp32)
        predicted = processes.spread(lambda some: classifier.logits(some).argmax(-1).tolist(), held_rows)
        return scores_of(labels.targets(held), predicted)

    scores, fixed, trained = None, [], Trained([])
    if not start.has_trained_head:
        fixed = start.shape_head(rows, compute.fp32)
        some, shares = _head_rows(examples, targets, MOST_HEAD_ROWS if training.steps else len(rows))
        exact = ModelClassifier(loaded, compute.fp32)  # with the layer that has just been added
        predicted = fit_head(exact, [rows[row] for row in some], targets[some], weights[some] * shares, training.seed)
        scores = scores_of(targets[some], predicted.tolist())
    if training.steps:
        schedule, every = Schedule.of(training, dropout=True), training.eval_every or 1
        loaded = options.trainable(loaded)
        for module in fixed:
            module.requires_grad_(False)
        name, key = ("macro F1", "macro_f1") if options.balance else ("accuracy", "accuracy")
        validation = Validation(name, lambda: getattr(measured(), key), every) if held else None
        objective = LabelObjective(ModelClassifier(loaded, compute), rows, targets, weights)
        trained, scores = train(objective, loaded.model, schedule, run.path, "Tuning", validation), None
    scores = measured() if held else scores
    run.save(lambda folder: save_model(loaded, folder))
    result = trained.summary() | {"rows": len(examples), "labels": labels.names}
    result |= {"accuracy": scores and scores.accuracy, "macro_f1": scores and scores.macro_f1}
    run.finish(result | {"measured_rows": scores.rows if scores else 0, "cross_validated": bool(scores and not held)})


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
