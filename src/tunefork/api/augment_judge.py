"""The judge that `augment` trains where it is given none."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.api.tune_classifier import tune_classifier
from tunefork.data.examples import Example
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, warn
from tunefork.training.run_folder import RunFolder

JUDGE_FOLDER = "judge"
_DECIDE_THE_JUDGE = ("data", "judge_model", "seed")


@dataclass(frozen=True)
class OwnJudge:
    accuracy: float | None  # on rows that it did not train on, as is the next
    macro_f1: float | None
    measured_rows: int
    cross_validated: bool
    trusted: bool  # whether its macro F1 is at least half-way from chance to 1
    folder: str


@on_first
def drop_stale_judge(run: RunFolder, identity: Mapping[str, Any]) -> None:
    """A run that stopped before its first checkpoint starts again, and keeps its judge only if that still suits."""
    stored = run.state.get("settings")
    trained_one = stored is not None and stored["classifier"] is None
    if stored and trained_one and not run.started and any(stored[n] != identity[n] for n in _DECIDE_THE_JUDGE):
        shutil.rmtree(run.path / JUDGE_FOLDER, ignore_errors=True)


def train_judge(
    examples: Sequence[Example], column: str, work_dir: Path, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Train it, or go on with it. Labels weigh the same, or it would turn down most new rows of a rare one."""
    tuned = tune_classifier(
        [{"text": example.text, "label": example.row[column]} for example in examples],
        out=work_dir / JUDGE_FOLDER,
        model=arguments["judge_model"],
        balance=True,
        resume=True,
        **{name: arguments[name] for name in ("device", "precision", "seed")},
    )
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
    measures = ("accuracy", "macro_f1", "measured_rows", "cross_validated")
    return {name: getattr(tuned, name) for name in measures} | {"trusted": trusted}
