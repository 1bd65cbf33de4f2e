"""The main job from end to end: judge, writer, selection, output, trial, report."""

import dataclasses

from tunefork.augmentation.draws import Draw, draws_that_wrote
from tunefork.augmentation.judge import open_judge, with_encoder
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import publish
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.result import REPORT_FILE, Augmented, WriteReport, report
from tunefork.augmentation.selection import select
from tunefork.augmentation.trial import EvalRows
from tunefork.augmentation.writers.local import LocalWriter, load_generator
from tunefork.augmentation.writers.tuning import TUNING_PREVIEW, WARM_UP_FOLDER
from tunefork.data.examples import digest
from tunefork.runs.run import Run, open_run
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.processes import on_first
from tunefork.training.options import check_samples


def run(options: AugmentOptions, write_report: WriteReport) -> Augmented:
    check_samples(options.writer.samples)
    with open_run(options.work_dir, "augment", stages=[WARM_UP_FOLDER]) as work:
        options = _reconcile(work, options)
        rows = RealRows.read(options, work)
        draw = Draw(work, options)
        on_first(work.files.refuse_others)([REPORT_FILE, TUNING_PREVIEW, *draw.files])
        options = with_encoder(work, options, rows)
        work.check(data=digest(rows.examples))
        eval_rows = None if options.eval is None else EvalRows(options, rows)

        if not draw.is_written:
            compute = choose_compute(options.hardware.device, options.hardware.precision, options.writer.model)
            generator = load_generator(work, options.writer, rows, compute)
            judge = open_judge(work, options, rows, compute)
            writer = LocalWriter.tuned(work, options, rows, generator, judge, compute)
            selection = select(writer, judge, rows, options, draw)
            publish(selection, rows, draw, writer.fluency)
        draw.finish()

        trial = on_first(eval_rows.trial)(options.out) if eval_rows and draw.result["rows"] else None
        return on_first(report)(work, options, rows, draw, trial, write_report)


def _reconcile(work: Run, options: AugmentOptions) -> AugmentOptions:
    """Hold the call to the run in the work folder. Once that has finished, a new output needs no --resume."""
    finished = work.result is not None
    free = options.wanted.values().keys() - {"balance"}
    if finished:
        free |= {*options.sampling.values(), "seed", "balance"}
        options = dataclasses.replace(options, given=options.given.union(options.wanted.values()))
    has_classifier = options.judge.classifier is not None or (
        work.started and work.record["settings"].get("classifier")
    )
    if has_classifier or (finished and "judge_model" not in options.given):  # only --eval may still load it
        free.add("judge_model")
    samples_more = finished and not draws_that_wrote(work, options.out)
    return work.reconcile(options, resume=options.resume or samples_more, free=free, as_before=finished)
