"""The main job from end to end: judge, writer, selection, output, trial, report."""

import dataclasses

from tunefork.augmentation.brief import Brief
from tunefork.augmentation.draws import Draw, draws_that_wrote
from tunefork.augmentation.judge import default_encoder, given_judge, own_judge
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import publish, read_new_rows
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.result import REPORT_FILE, Augmented, Pages, report
from tunefork.augmentation.selection import select
from tunefork.augmentation.trial import EvalRows
from tunefork.augmentation.writers.choice import choose_writer
from tunefork.augmentation.writers.local import LocalWriter
from tunefork.augmentation.writers.server import ServerWriter, check_server_options
from tunefork.augmentation.writers.tuning import TUNING_PREVIEW, WARM_UP_FOLDER
from tunefork.classification.rows import ENOUGH_REAL_ROWS
from tunefork.data.examples import label_counts
from tunefork.runs.run import Run, open_run
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note


def run(options: AugmentOptions, pages: Pages) -> Augmented:
    with open_run(options.work_dir, "augment", stages=[WARM_UP_FOLDER]) as work:
        options = _reconcile(work, options)
        rows = RealRows.read(options, work)
        rows.quotas(options.wanted)  # refuses a --balance with nothing to fill
        if options.judge.classifier is None or options.eval is not None:
            rows.labels()
        draw = Draw(work, options)
        on_first(work.files.refuse_others)([REPORT_FILE, TUNING_PREVIEW, *draw.files])
        if options.writer.model is None:
            options = work.settle(options, model=choose_writer([example.whole for example in rows.examples]))
        eval_rows = None if options.eval is None else EvalRows(options, rows)
        work.check(**rows.digests)

        if not draw.is_written:
            options = _write(work, options, rows, draw)
        draw.finish()

        with_input = draw.draws[draw.number]["settings"]["with_input"]
        new_rows = on_first(read_new_rows)(options.out, rows, with_input=with_input) if draw.result["rows"] else []
        trial = on_first(eval_rows.trial)(options, new_rows) if eval_rows and new_rows else None
        return on_first(report)(work, options, rows, draw, new_rows, trial, pages)


def _write(work: Run, options: AugmentOptions, rows: RealRows, draw: Draw) -> AugmentOptions:
    """Write --out. What can be refused is tried before a judge is trained. Returns the options with its encoder."""
    if not rows.blanks and min(label_counts(rows.examples).values(), default=0) >= ENOUGH_REAL_ROWS:
        note(f"every label has {ENOUGH_REAL_ROWS} or more real rows, so `tune classifier` would use no new ones")
    compute = choose_compute(options.hardware.device, options.hardware.precision, options.writer.model)
    judge = given_judge(work, options, rows, compute)
    writer = ServerWriter(work, options, rows) if options.server.endpoint else LocalWriter(work, options, rows, compute)
    if judge is None and options.judge.judge_model is None:
        options = work.settle(options, judge_model=default_encoder(options, rows))
        work.check(**rows.digests)
    brief = Brief.of(rows, judge or own_judge(work, options, rows, compute), options.wanted, writer.shown)
    writer.prepare(options, brief)
    publish(select(writer, brief.sieve, brief.lots, draw), rows, draw, brief.sieve.judge, writer)
    return options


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
    is_written = bool(draws_that_wrote(work, options.out)) or (options.eval is not None and options.out.exists())
    if check_server_options(work, options, is_written=is_written):  # nothing was tuned, so nothing binds the writer
        free |= {"model", "max_new_tokens", "batch_size"}
        work.built_in = [options.writer.model]
    resume = options.resume or (finished and not is_written)
    return work.reconcile(options, resume=resume, free=free, as_before=finished)
