"""The judge of new rows: the user's classifier, or one that is trained on the real rows and kept in the work folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import OutputRow
from tunefork.augmentation.real_rows import RealRows
from tunefork.classification import tuning
from tunefork.classification.encoders import choose_encoder
from tunefork.classification.rows import ClassifierOptions
from tunefork.data.declared import declared_numbers
from tunefork.data.examples import Example, label_counts
from tunefork.data.label_sets import NO_SEPARATOR, LabelSet, members
from tunefork.data.options import ReadOptions
from tunefork.data.values import label_key, stored_key
from tunefork.generation.rewards import Judge
from tunefork.models.agreement import TRUSTED_SKILL, check_agreement, is_chance
from tunefork.models.classifier import check_reads, check_shape, load_classifier
from tunefork.models.label_matching import describe_match, match_labels
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.folder import RunFolder
from tunefork.runs.run import OtherRunError, Run
from tunefork.runtime.devices import Compute, choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn
from tunefork.training.options import Training

JUDGE_FOLDER = "judge"


@dataclass(frozen=True)
class OwnJudge:
    accuracy: float | None  # on rows that it did not train on, as is the next
    macro_f1: float | None
    measured_rows: int
    cross_validated: bool
    trusted: bool  # whether its macro F1 is at least half-way from chance to 1
    folder: str
    micro_f1: float | None = None  # where a row may have several labels; `trusted` then goes by it


def default_encoder(options: AugmentOptions, rows: RealRows) -> str:
    return choose_encoder(rows.examples, choose_compute(options.hardware.device, "fp32"), options.training.seed)


def given_judge(work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> Judge | None:
    """The user's classifier, unless it does no better than chance on the real rows."""
    if options.judge.classifier is None:
        if options.judge.label_map is not None:
            problem = "--label-map is for a --classifier"
            raise TuneforkError(problem, "Leave it out: the judge learns the rows' own labels.")
        return None
    tried_on, several = [example.input for example in rows.examples[:2]], bool(rows.reader.sets)
    classifier = load_classifier(options.judge.classifier, compute, tried_on, needs_labels=True, several=several)
    check_shape(classifier, pairs=bool(rows.reader.pair), sets=several)
    labels, numbers = sorted(rows.names), declared_numbers(rows.examples)
    outputs, how = match_labels(labels, classifier, options.judge.label_map, numbers, trusts_order=work.started)
    note(describe_match(outputs, classifier, how))
    if not work.started:
        check_reads(classifier, rows.examples, rows.reader.table.name)
        advice = "Pair the labels with --label-map, or leave out --classifier to train a judge on the rows."
        every = [one for one in rows.reader if outputs.keys() >= {*members(one.label)}]  # --limit may leave too few
        check_agreement(classifier, outputs, every, how, advice, needs_skill=True)
    work.record["judge"] = None
    return Judge(classifier, outputs)


def own_judge(work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> Judge:
    """Load the judge in the work folder, after training it if need be. Its figures go into the record of `work`."""
    folder = work.path / JUDGE_FOLDER
    if not work.started:
        work.record["judge"] = _measures(_train(folder, options, rows), rows.examples)
    elif (trained := _run_in(folder)).result is not None:
        trained.check_files()
    else:
        problem = f"the judge of the run in {work.path} is gone: {folder / RECORD_FILE} is missing or unfinished"
        raise TuneforkError(problem, "Restore it, or name another folder to run again.")
    classifier = load_classifier(folder, compute, [], needs_labels=True)
    cells = rows.names if rows.reader.sets else rows.spellings
    for key in (label_key, stored_key):  # a stored judge may have a label as a number
        outputs = {key(name): output for output, name in enumerate(classifier.labels)}
        if all(key(cell) in outputs for cell in cells.values()):
            break
    return Judge(classifier, {label: outputs[key(cell)] for label, cell in cells.items()})


def classifier_options(
    out: Path, options: AugmentOptions, rows: RealRows, *, balance: bool, synthetic: Sequence[Any] = ()
) -> ClassifierOptions:
    """Those of `tune classifier` on the real rows, with its defaults."""
    seed = options.training.seed
    return ClassifierOptions(
        data=[as_row(example, example.row[rows.label_column]) for example in rows.examples],
        labels=[{"label": one.name, "description": one.description} for one in rows.described.values()] or None,
        unlabelled=[as_row(example, None) for example in rows.unlabelled] or None,
        synthetic=synthetic or None,
        out=out,
        model=options.judge.judge_model,
        tokenizer=None,
        eval=None,
        limit=None,
        resume=True,
        training=Training(
            None, None, batch_size=32, accumulate=1, lora=None, save_every=200, seed=seed, train_embeddings=False
        ),
        hardware=options.hardware,
        reading=ReadOptions(),
        text="first" if rows.reader.pair else "text",
        pair="text" if rows.reader.pair else None,
        label="label",
        label_separator=None if rows.reader.sets else NO_SEPARATOR,
        ids=None,
        balance=balance,
        given=frozenset({"model", "seed"}),
    )


def as_row(row: Example | OutputRow, cell: Any) -> dict[str, Any]:
    """A row for `classifier_options`. `cell` is its label as the data spells it, or None."""
    label = list(row.label.names.values()) if isinstance(row.label, LabelSet) else cell
    return {"text": row.text} | ({} if row.first is None else {"first": row.first}) | {"label": label}


def _train(folder: Path, options: AugmentOptions, rows: RealRows) -> tuning.TunedClassifier:
    """Train the judge, or go on with it. Labels weigh the same, or it would turn down most new rows of a rare one."""
    judge = classifier_options(folder, options, rows, balance=not rows.reader.sets)
    try:
        return tuning.run(judge, stage_of="augment")
    except OtherRunError:  # it is left from a run that was stopped before it had tuned anything
        _run_in(folder).discard()
        return tuning.run(judge, stage_of="augment")


def _run_in(folder: Path) -> RunFolder:
    return RunFolder(folder, "tune classifier", stage_of="augment")


def _measures(tuned: tuning.TunedClassifier, examples: Sequence[Example]) -> dict[str, Any]:
    """Say how good the judge of these examples is, or refuse it. Returns JSON values."""
    with_rows, kind = len(counts := label_counts(examples)), "macro"
    chance, advice = 1 / max(2, with_rows), "Give more rows, a --judge-model that suits them, or a --classifier."
    # A label that has only a description has no F1 to measure, and would count as 0.
    f1 = (tuned.macro_f1 if with_rows == len(tuned.labels) else tuned.accuracy) or 0.0
    if tuned.micro_f1 is not None:  # the best guess gives every row the commonest few labels
        found = np.cumsum(sorted(counts.values(), reverse=True))
        chance = float((2 * found / (found[-1] + len(examples) * np.arange(1, with_rows + 1))).max())
        f1, kind = tuned.micro_f1, "micro"
    if tuned.accuracy is not None:
        how = "by cross-validation" if tuned.cross_validated else f"on {tuned.measured_rows:,} held-out rows"
        if is_chance(f1, chance, tuned.measured_rows):
            raise TuneforkError(
                "the judge cannot tell the labels apart, so it could not check those of new rows",
                f"Its {kind} F1 is {f1:.2f} {how}, where guessing gives about {chance:.2f}.",
                f"Check --text and --label. {advice}",
            )
        figure = f"accuracy is {tuned.accuracy:.1%}" if tuned.micro_f1 is None else f"micro F1 is {f1:.3f}"
        note(f"the judge's {figure} {how}")
    trusted = (f1 - chance) / (1 - chance) >= TRUSTED_SKILL
    if not trusted:
        warn(f"the judge is too weak to trust, so review the new rows: many may have the wrong label. {advice}")
    return {
        "accuracy": tuned.accuracy,
        "macro_f1": tuned.macro_f1,
        "micro_f1": tuned.micro_f1,
        "measured_rows": tuned.measured_rows,
        "cross_validated": tuned.cross_validated,
        "trusted": trusted,
    }
