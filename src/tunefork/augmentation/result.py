"""What `augment` returns, and what its report shows besides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.judge import JUDGE_FOLDER, OwnJudge
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.real_rows import RealRows, read_preview
from tunefork.augmentation.trial import Trial
from tunefork.augmentation.writers.tuning import TUNING_PREVIEW
from tunefork.generation.measures import Measures
from tunefork.runs.run import Run
from tunefork.runs.settings import short_name
from tunefork.runtime.progress import warn
from tunefork.training.step import Metrics, read_metrics

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Augmented:
    rows: int  # new rows written
    sampled: int
    before: Measures  # unfiltered samples for held-out rows, after the warm-up
    after: Measures  # the same after reward tuning
    real: Measures | None  # input rows, as many as in `new`
    new: Measures | None  # written rows
    by_label: dict[str, int]
    shortfall: dict[str, int]
    rejected: dict[str, int]
    skipped: int
    seconds_per_step: float | None
    out: str
    report: str
    work_dir: str
    judge: OwnJudge | None  # where none was given
    eval: Trial | None
    preview: list[dict[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class Background:
    """How the rows were made."""

    source: str
    settings: dict[str, Any]  # with no paths
    held_out: int
    samples: list[dict[str, Any]]  # for held-out rows, before and after tuning
    history: list[Metrics]


WriteReport = Callable[[Augmented, Background], None]


def report(
    work: Run, options: AugmentOptions, rows: RealRows, draw: Draw, trial: Trial | None, write_report: WriteReport
) -> Augmented:
    """Gather the result from the work folder, and write the report there."""
    tuned, written, judge, settings = work.record["result"], draw.result, work.record["judge"], work.record["settings"]
    measures: dict[str, Any] = {name: written[name] and Measures(**written[name]) for name in ("real", "new")}
    result = Augmented(
        **written | measures,
        before=Measures(**tuned["before"]),
        after=Measures(**tuned["after"]),
        skipped=rows.reader.skipped,
        seconds_per_step=tuned["seconds_per_step"],
        out=str(options.out),
        report=str(work.path / REPORT_FILE),
        work_dir=str(work.path),
        judge=judge and OwnJudge(**judge, folder=str(work.path / JUDGE_FOLDER)),
        eval=trial,
        preview=read_preview(work, draw.preview_file, rows.examples),
    )
    samples, history = read_preview(work, TUNING_PREVIEW, rows.examples), read_metrics(work.path, settings["steps"])
    work.files.claim(REPORT_FILE)
    settings = settings | {name: short_name(settings[name] or "") for name in ("model", "classifier", "judge_model")}
    write_report(result, Background(Path(rows.reader.table.name).name, settings, tuned["held_out"], samples, history))
    if options.eval is not None and trial is None:
        warn("there are no new rows to try on --eval")
    if result.shortfall:
        lacking = ", ".join(f"{count:,} of {label!r}" for label, count in result.shortfall.items())
        warn(f"some rows could not be found: {lacking}. Raise --effort, or tune for more --steps.")
    return result
