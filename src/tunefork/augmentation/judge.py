"""The judge of new rows: the user's classifier, or one that is trained on the real rows and kept in the work folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.real_rows import RealRows
from tunefork.classification import tuning
from tunefork.classification.encoders import choose_encoder
from tunefork.classification.labelled import Labels
from tunefork.classification.rows import ClassifierOptions
from tunefork.data.options import ReadOptions
from tunefork.generation.rewards import Judge, make_judge
from tunefork.models.classifier import load_classifier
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


def with_encoder(work: Run, options: AugmentOptions, rows: RealRows) -> AugmentOptions:
    """Choose --judge-model, if it was left out and a judge or a trial needs one."""
    if options.judge.classifier is None or options.eval is not None:
        Labels.of(rows.examples, rows.label_column, rows.reader.table.name)  # refuses rows that teach no classifier
        if options.judge.judge_model is None:
            compute = choose_compute(options.hardware.device, "fp32")
            return work.settle(options, judge_model=choose_encoder(rows.examples, compute, options.training.seed))
    return options


def open_judge(work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> Judge:
    """Load the judge, after training it if need be. The figures of a trained one go into the record of `work`."""
    if options.judge.classifier is not None:
        work.record["judge"] = None
        classifier = load_classifier(options.judge.classifier, compute, rows.texts[:2])
        return make_judge(classifier, rows.examples, options.judge.label_map)
    if options.judge.label_map is not None:
        raise TuneforkError("--label-map is for a --classifier", "Leave it out: the judge learns the rows' own labels.")
    folder = work.path / JUDGE_FOLDER
    if not work.started:
        work.record["judge"] = _measures(_train(folder, options, rows))
    elif (trained := _run_in(folder)).result is not None:
        trained.check_files()
    else:
        problem = f"the judge of the run in {work.path} is gone: {folder / RECORD_FILE} is missing or unfinished"
        raise TuneforkError(problem, "Restore it, or name another folder to run again.")
    return Judge.by_name(load_classifier(folder, compute, rows.texts[:2]))


def _train(folder: Path, options: AugmentOptions, rows: RealRows) -> tuning.TunedClassifier:
    """Train the judge, or go on with it. Labels weigh the same, or it would turn down most new rows of a rare one."""
    seed = options.training.seed
    judge = ClassifierOptions(
        data=[{"text": example.text, "label": example.row[rows.label_column]} for example in rows.examples],
        out=folder,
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
        text=None,
        label=None,
        ids=None,
        balance=True,
        given=frozenset({"model", "seed"}),
    )
    try:
        return tuning.run(judge, stage_of="augment")
    except OtherRunError:  # it is left from a run that was stopped before it had tuned anything
        _run_in(folder).discard()
        return tuning.run(judge, stage_of="augment")


def _run_in(folder: Path) -> RunFolder:
    return RunFolder(folder, "tune classifier", stage_of="augment")


def _measures(tuned: tuning.TunedClassifier) -> dict[str, Any]:
    """Say how good the judge is, and return the same as JSON values."""
    if tuned.accuracy is not None:
        how = "by cross-validation" if tuned.cross_validated else f"on {tuned.measured_rows:,} held-out rows"
        note(f"the judge's accuracy is {tuned.accuracy:.1%} {how}")
    trusted = (tuned.macro_f1 or 0) >= (1 + 1 / len(tuned.labels)) / 2
    if not trusted:
        warn(
            f"the judge is too weak to trust (macro F1 {tuned.macro_f1 or 0:.2f}, where chance is about "
            f"{1 / len(tuned.labels):.2f}), so many new rows may have the wrong label. "
            "Give more rows, a --judge-model that suits them, or a --classifier."
        )
    return {
        "accuracy": tuned.accuracy,
        "macro_f1": tuned.macro_f1,
        "measured_rows": tuned.measured_rows,
        "cross_validated": tuned.cross_validated,
        "trusted": trusted,
    }
