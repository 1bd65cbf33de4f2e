"""The judge of new rows: the user's classifier, or one that is trained on the real rows and kept in the work folder."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.real_rows import RealRows
from tunefork.classification import tuning
from tunefork.classification.encoders import choose_encoder
from tunefork.classification.rows import ClassifierOptions
from tunefork.data.examples import Example, by_label, evenly_spaced
from tunefork.data.options import ReadOptions
from tunefork.generation.rewards import CHECKED_ROWS, Judge
from tunefork.models.classifier import load_classifier
from tunefork.models.label_matching import describe_match, match_labels
from tunefork.runs.files import RECORD_FILE
from tunefork.runs.folder import RunFolder
from tunefork.runs.run import OtherRunError, Run
from tunefork.runtime.devices import Compute, choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn
from tunefork.training.options import Training

JUDGE_FOLDER = "judge"
LEAST_SKILL, TRUSTED_SKILL = 0.15, 0.5  # as shares of the way from chance to no mistakes
LUCK = 1.28  # standard errors, which a judge at chance passes one time in ten


@dataclass(frozen=True)
class OwnJudge:
    accuracy: float | None  # on rows that it did not train on, as is the next
    macro_f1: float | None
    measured_rows: int
    cross_validated: bool
    trusted: bool  # whether its macro F1 is at least half-way from chance to 1
    folder: str


def default_encoder(options: AugmentOptions, rows: RealRows) -> str:
    return choose_encoder(rows.examples, choose_compute(options.hardware.device, "fp32"), options.training.seed)


def given_judge(work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> Judge | None:
    """The user's classifier, unless it does no better than chance on the real rows."""
    if options.judge.classifier is None:
        if options.judge.label_map is not None:
            problem = "--label-map is for a --classifier"
            raise TuneforkError(problem, "Leave it out: the judge learns the rows' own labels.")
        return None
    classifier = load_classifier(options.judge.classifier, compute, rows.texts[:2])
    outputs, how = match_labels(sorted(rows.spellings), classifier, options.judge.label_map)
    note(describe_match(outputs, classifier, how))
    judge = Judge(classifier, outputs)
    if not work.started:
        _refuse_guessing(judge, evenly_spaced(rows.examples, CHECKED_ROWS, lambda example: example.label), how)
    work.record["judge"] = None
    return judge


def own_judge(work: Run, options: AugmentOptions, rows: RealRows, compute: Compute) -> Judge:
    """Load the judge in the work folder, after training it if need be. Its figures go into the record of `work`."""
    folder = work.path / JUDGE_FOLDER
    if not work.started:
        work.record["judge"] = _measures(_train(folder, options, rows), len(by_label(rows.examples)))
    elif (trained := _run_in(folder)).result is not None:
        trained.check_files()
    else:
        problem = f"the judge of the run in {work.path} is gone: {folder / RECORD_FILE} is missing or unfinished"
        raise TuneforkError(problem, "Restore it, or name another folder to run again.")
    return Judge.by_name(load_classifier(folder, compute, rows.texts[:2]))


def classifier_options(
    out: Path, options: AugmentOptions, rows: RealRows, *, balance: bool, synthetic: Sequence[Any] = ()
) -> ClassifierOptions:
    """Those of `tune classifier` on the real rows, with its defaults."""
    seed = options.training.seed
    return ClassifierOptions(
        data=[{"text": example.text, "label": example.row[rows.label_column]} for example in rows.examples],
        labels=[{"label": one.name, "description": one.description} for one in rows.described.values()] or None,
        unlabelled=[{"text": example.text} for example in rows.unlabelled] or None,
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
        text=None,
        label=None,
        ids=None,
        balance=balance,
        given=frozenset({"model", "seed"}),
    )


def _train(folder: Path, options: AugmentOptions, rows: RealRows) -> tuning.TunedClassifier:
    """Train the judge, or go on with it. Labels weigh the same, or it would turn down most new rows of a rare one."""
    judge = classifier_options(folder, options, rows, balance=True)
    try:
        return tuning.run(judge, stage_of="augment")
    except OtherRunError:  # it is left from a run that was stopped before it had tuned anything
        _run_in(folder).discard()
        return tuning.run(judge, stage_of="augment")


def _run_in(folder: Path) -> RunFolder:
    return RunFolder(folder, "tune classifier", stage_of="augment")


def _refuse_guessing(judge: Judge, examples: Sequence[Example], how_matched: str) -> None:
    """Agreement is the mean over the labels, so that always naming the commonest does not pass for skill.

    A row on which the judge is undecided does not count, since no such sample is kept either.
    """
    classifier, said = judge.classifier, defaultdict[str, list[int]](list)
    for example, row in zip(examples, classifier([example.text.strip() for example in examples]), strict=True):
        if (row == row.max()).sum() == 1:
            said[example.label].append(int(row.argmax()))
    if not said:
        problem = f"{classifier.name} gives no real row a likeliest label"
        raise TuneforkError(problem, "Check it, or leave out --classifier to train a judge on the rows.")
    shares = {label: some.count(judge.outputs[label]) / len(some) for label, some in said.items()}
    agreement, wanted = statistics.fmean(shares.values()), {judge.outputs[label] for label in said}
    chance, worst = (
        1 / (len(wanted) if len(wanted) > 1 else len(classifier.labels)),
        min(shares, key=shares.__getitem__),
    )
    if _is_chance(agreement, chance, sum(map(len, said.values()))):
        taken_for = classifier.labels[statistics.mode(said[worst])]
        raise TuneforkError(
            f"{classifier.name} agrees with {agreement:.0%} of the real rows, where guessing gives {chance:.0%}",
            f"The labels were matched {how_matched}, and it takes most rows of {worst!r} for {taken_for!r}.",
            "Pair the labels with --label-map, or leave out --classifier to train a judge on the rows.",
        )


def _is_chance(score: float, chance: float, rows: int) -> bool:
    by_luck = min(TRUSTED_SKILL, LUCK * math.sqrt(chance / (1 - chance) / rows))
    return (score - chance) / (1 - chance) < max(LEAST_SKILL, by_luck)


def _measures(tuned: tuning.TunedClassifier, with_rows: int) -> dict[str, Any]:
    """Say how good the judge is, or refuse it. `with_rows` of its labels have rows. Returns JSON values."""
    chance, advice = 1 / max(2, with_rows), "Give more rows, a --judge-model that suits them, or a --classifier."
    # A label that has only a description has no F1 to measure, and would count as 0.
    f1 = (tuned.macro_f1 if with_rows == len(tuned.labels) else tuned.accuracy) or 0.0
    if tuned.accuracy is not None:
        how = "by cross-validation" if tuned.cross_validated else f"on {tuned.measured_rows:,} held-out rows"
        if _is_chance(f1, chance, tuned.measured_rows):
            raise TuneforkError(
                "the judge cannot tell the labels apart, so it could not check those of new rows",
                f"Its macro F1 is {f1:.2f} {how}, where guessing gives about {chance:.2f}.",
                f"Check --text and --label. {advice}",
            )
        note(f"the judge's accuracy is {tuned.accuracy:.1%} {how}")
    trusted = (f1 - chance) / (1 - chance) >= TRUSTED_SKILL
    if not trusted:
        warn(f"the judge is too weak to trust, so review the new rows: many may have the wrong label. {advice}")
    return {
        "accuracy": tuned.accuracy,
        "macro_f1": tuned.macro_f1,
        "measured_rows": tuned.measured_rows,
        "cross_validated": tuned.cross_validated,
        "trusted": trusted,
    }
