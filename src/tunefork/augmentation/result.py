"""What `augment` returns, and what its report and its review page show besides."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.judge import JUDGE_FOLDER, OwnJudge
from tunefork.augmentation.measures import RowMeasures
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import OutputRow
from tunefork.augmentation.real_rows import RealRows, read_preview
from tunefork.augmentation.review import Review
from tunefork.augmentation.trial import Trial
from tunefork.augmentation.writers.tuning import TUNING_PREVIEW
from tunefork.runs.run import Run
from tunefork.runs.settings import short_name
from tunefork.runtime.progress import note, warn
from tunefork.training.step import Metrics, read_metrics

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Augmented:
    rows: int  # new rows written
    sampled: int
    before: RowMeasures | None  # unfiltered samples, after any warm-up; None where a server wrote
    after: RowMeasures | None  # those for the same prompts after reward tuning
    real: RowMeasures | None  # input rows, as many as in `new`
    new: RowMeasures | None  # written rows
    by_label: dict[str, int]
    shortfall: dict[str, int]
    rejected: dict[str, int]
    skipped: int
    steps: int  # of reward tuning
    seconds_per_step: float | None
    out: str
    report: str
    review: str
    work_dir: str
    judge: OwnJudge | None  # where none was given
    eval: Trial | None
    preview: list[dict[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class Background:
    """How the rows were made."""

    source: str
    settings: dict[str, Any]  # with no paths
    edited_rows: int | None  # how many the output has now, if a person has changed it
    samples: list[dict[str, Any]]  # for the same prompts, before and after tuning
    history: list[Metrics]


class Pages(NamedTuple):
    write_report: Callable[[Augmented, Background], None]
    write_review: Callable[[Review], None]


def report(
    work: Run,
    options: AugmentOptions,
    rows: RealRows,
    draw: Draw,
    new_rows: Sequence[OutputRow],
    trial: Trial | None,
    pages: Pages,
) -> Augmented:
    """Gather the result from the work folder, and write the report and the review page there."""
    tuned, judge, settings = work.record["result"], work.record["judge"], work.record["settings"]
    found = draw.result | {"before": tuned["before"], "after": tuned["after"]}
    found |= {name: found[name] and RowMeasures(**found[name]) for name in ("before", "after", "real", "new")}
    result = Augmented(
        **found,
        skipped=rows.reader.skipped,
        steps=settings["steps"] or 0,
        seconds_per_step=tuned["seconds_per_step"],
        out=str(options.out),
        report=str(work.path / REPORT_FILE),
        review=str(work.path / draw.files.review),
        work_dir=str(work.path),
        judge=judge and OwnJudge(**judge, folder=str(work.path / JUDGE_FOLDER)),
        eval=trial,
        preview=read_preview(work, draw.files.preview, rows.examples),
    )
    samples = read_preview(work, TUNING_PREVIEW, rows.examples) if result.steps else []
    settings = settings | {name: short_name(settings[name] or "") for name in ("model", "classifier", "judge_model")}
    settings["model"] = draw.draws[draw.number]["settings"].get("model", settings["model"])
    source, edited = Path(rows.reader.table.name).name, len(new_rows) if draw.is_edited else None
    work.files.claim(REPORT_FILE, draw.files.review)
    pages.write_report(result, Background(source, settings, edited, samples, read_metrics(work.path, result.steps)))
    if not (draw.is_edited and Path(result.review).exists()):  # a browser knows a review in progress by the page's rows
        pages.write_review(Review.of(Path(result.review), options.out, rows, new_rows))
    if draw.is_edited:
        note(f"{options.out} has been edited, and --eval tried its {len(new_rows):,} new rows as they are now")
    if options.eval is not None and trial is None:
        warn("there are no new rows to try on --eval")
    if result.shortfall:
        lacking = ", ".join(f"{count:,} of {label!r}" for label, count in Counter(result.shortfall).most_common())
        warn(f"some rows could not be found: {lacking}. Raise --effort, or give more real rows of those labels.")
    return result
