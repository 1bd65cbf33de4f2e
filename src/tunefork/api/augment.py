from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.api.arguments import Classifier, Data, LabelMap, Location, Model, Precision, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tune_classifier import DEFAULT_ENCODER
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, warn
from tunefork.runtime.user_code import names_a_function
from tunefork.training.options import check_samples

if TYPE_CHECKING:
    from tunefork.api.augment_judge import OwnJudge
    from tunefork.augmentation.draws import Draw
    from tunefork.augmentation.trial import Trial
    from tunefork.data.examples import Example, ExampleReader
    from tunefork.generation.measures import Measures
    from tunefork.training.run_folder import RunFolder

DEFAULT_MODEL = "distilbert/distilgpt2"
DEFAULT_LR = 5e-5
REPORT_FILE = "report.html"
_WRITING = ("per_row", "min_confidence", "effort", "with_input")  # may change at any time
_SAMPLING = ("temperature", "top_p", "top_k", "repetition_penalty", "seed", "balance")  # may change once tuned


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


@command
def augment(
    data: Data,
    *,
    out: Location,
    classifier: Classifier | None = None,
    model: Model = DEFAULT_MODEL,
    judge_model: Model = DEFAULT_ENCODER,
    per_row: int = 1,
    balance: bool = False,
    eval: Data | None = None,
    min_confidence: float = 0.0,
    effort: int = 24,
    with_input: bool = False,
    work_dir: Location | None = None,
    label_map: LabelMap | None = None,
    tokenizer: Tokenizer | None = None,
    template: str | None = None,
    samples: int = 4,
    max_prompt_tokens: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 0.9,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    warm_steps: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    batch_size: int = 8,
    accumulate: int = 1,
    kl: float = 0.02,
    lora: int | None = None,
    train_embeddings: bool = False,
    save_every: int = 50,
    resume: bool = False,
    text: str | None = None,
    label: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> Augmented:
    """Write new rows that keep their labels.

    A generator is warmed up on the rows and tuned against a frozen classifier; its samples are then filtered.

    Args:
        data: Rows with a text and a label.
        out: The file for the new rows. Required.
        classifier: The judge of labels: a Hub name, a folder, or FILE.py:NAME, a function from texts to label
            probabilities. By default one is trained on the rows.
        model: The generator to start from: any causal model.
        judge_model: The encoder for the judge that is trained without --classifier, and for --eval.
        per_row: New rows for each input row.
        balance: Fill the labels up to the same size instead: that of the commonest, times --per-row.
        eval: Other labelled rows, at most 5,000, on which to test whether the new rows help a small classifier.
        min_confidence: Keep only rows whose label gets at least this probability. It must come first in any case.
        effort: The most samples for each wanted row, before it counts as a shortfall.
        with_input: Write the real rows too, before the new ones.
        work_dir: The folder for the tuned generator and the report; by default OUT.work. Name a finished one, with
            another --out, to sample more without tuning again.
        template: The prompt, with columns in braces. By default '{label}: {text}\\n{label}:'.
        max_new_tokens: The most tokens in a new row. By default, the 99th percentile of the real rows.
        samples: Samples for each prompt in a tuning step.
        warm_steps: Supervised steps that teach the generator the rows' format and style. By default three
            passes over the rows, and at most 50.
        steps: Reward-tuning steps. By default one for every six rows, from 20 to 100.
        lr: Peak learning rate of reward tuning, and half that of the warm-up. By default 5e-5, or 5e-4 with --lora.
    """
    arguments = dict(locals())
    check_samples(samples)

    from tunefork.training.run_folder import RunFolder

    run = RunFolder(Path(work_dir or f"{out}.work"), "augment")
    samples_more = run.result is not None and not Path(out).exists()
    if samples_more and (inherited := _left_unsaid(arguments, run)):
        return augment(**arguments | inherited)

    from tunefork.api.augment_judge import drop_stale_judge
    from tunefork.augmentation.draws import Draw
    from tunefork.augmentation.outcome import read_new_rows
    from tunefork.augmentation.quotas import quotas
    from tunefork.data.columns import find_column
    from tunefork.data.examples import ExampleReader, digest
    from tunefork.data.formats.lines import PLAIN_TEXT
    from tunefork.data.reading import open_table
    from tunefork.data.writing import check_output

    table, *tests = [open_table(one, settings(ReadOptions, arguments)) for one in (data, eval) if one is not None]
    reader = ExampleReader(table, find_column(table, "text", text, besides=[label])).labelled(label)
    written_as = check_output(out, inputs=[path for one in (table, *tests) for path in one.paths])
    if tests and written_as is PLAIN_TEXT:
        raise TuneforkError(f"--eval needs the new rows' labels, and {out} holds only texts", "Write them as CSV.")
    examples = reader.sample(limit, run.state["settings"]["seed"] if run.result else seed)
    wanted = quotas(examples, per_row, balance, seed)

    from tunefork.augmentation.generator import usual_steps

    for name, usual in usual_steps(len(examples), batch_size).items():
        if arguments[name] is None:
            arguments[name] = run.state["settings"][name] if run.started else usual
    identity = run_settings(arguments) | {"data": digest(examples)}
    free = (*_WRITING, *(_SAMPLING if run.result else ()), *(["judge_model"] if classifier is not None else []))
    run.check(identity, resume=resume or samples_more, ignore=free)
    if classifier is None and label_map is not None:
        raise TuneforkError("--label-map is for a --classifier", "Leave it out: the judge learns the rows' own labels.")
    draw = Draw(run, Path(out), {name: identity[name] for name in _WRITING + _SAMPLING})
    written, tester = draw.earlier_result(), None
    if tests:
        from tunefork.api.augment_trial import Tester

        tester = Tester(tests[0], reader, examples, arguments)
    if written is None:
        drop_stale_judge(run, identity)
        written = _tune_and_write(arguments, identity, run, reader, examples, wanted, draw)
    trial = on_first(tester)(read_new_rows(Path(out), str(reader.text)) if written["rows"] else []) if tester else None
    return _report(run, written | {"skipped": reader.skipped, "out": str(out), "eval": trial}, table.name)


def _tune_and_write(
    arguments: dict[str, Any],
    identity: dict[str, Any],
    run: RunFolder,
    reader: ExampleReader,
    examples: list[Example],
    quotas: dict[int, int],
    draw: Draw,
) -> dict[str, Any]:
    from tunefork.api.augment_judge import JUDGE_FOLDER, train_judge
    from tunefork.augmentation.generator import Recipe
    from tunefork.augmentation.job import Job
    from tunefork.augmentation.row_format import RowFormat
    from tunefork.augmentation.selection import Wanted
    from tunefork.classification.labelled import check_labels
    from tunefork.generation.judging import make_judge
    from tunefork.generation.options import Sampling
    from tunefork.generation.rewards import Judge
    from tunefork.models.classifier import load_classifier
    from tunefork.models.language_fit import warn_of_misfit
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute
    from tunefork.training.loop import Schedule
    from tunefork.training.weights import default_lr, make_trainable

    model, lora, seed, texts = arguments["model"], arguments["lora"], arguments["seed"], [e.text for e in examples]
    compute = choose_compute(arguments["device"], arguments["precision"], model)
    loaded = load(model, "causal", compute.device, arguments["tokenizer"], to_train=run.result is None)
    warn_of_misfit(loaded, texts, "generator")
    own_judge = None
    if arguments["classifier"] is None and run.result is None:
        check_labels(examples, str(reader.label), reader.table.name)
        run.begin(identity, run_options(arguments))
        own_judge = train_judge(examples, str(reader.label), run.path, arguments)
    given = arguments["classifier"] is not None
    classifier = load_classifier(arguments["classifier"] if given else run.path / JUDGE_FOLDER, compute, texts[:2])
    judge = make_judge(classifier, examples, arguments["label_map"]) if given else Judge.by_name(classifier)
    lengths = (arguments["max_prompt_tokens"], arguments["max_new_tokens"])
    rows = RowFormat(loaded, reader, examples, judge, arguments["template"], lengths)
    note(f"{loaded.name} on {compute}: {len(examples):,} rows, new ones of up to {rows.new_tokens} tokens")
    job = Job(reader, examples, judge, rows, settings(Sampling, arguments), compute)
    if run.result is None:
        trainable = make_trainable(loaded, lora=lora, embeddings=arguments["train_embeddings"], seed=seed)
        schedule = settings(Schedule, arguments, lr=arguments["lr"] or default_lr(DEFAULT_LR, lora))
        run.begin(identity, run_options(arguments))
        run.update(judge=own_judge)
        sampler, fluency = job.tune(trainable, settings(Recipe, arguments, schedule=schedule), run)
    else:
        sampler, fluency = job.reuse(loaded, run)
    return job.write(sampler, fluency, settings(Wanted, arguments, quotas=quotas), draw, seed, arguments["with_input"])


def _left_unsaid(arguments: dict[str, Any], run: RunFolder) -> dict[str, Any]:
    """The options of a finished run that a call to sample more from it has left at their defaults."""
    parameters = inspect.signature(augment).parameters
    inherited = {
        name: value
        for name, value in run.options().items()
        if name in parameters
        and name not in (*_WRITING, "balance", "data", "eval", "out", "device", "precision")
        and arguments[name] == parameters[name].default != value
    }
    judge = inherited.get("classifier", "")
    if names_a_function(judge) and not _was_named_by_a_user(Path(judge), run.path):
        raise TuneforkError(
            f"{run.path} names the judge {judge}, and code that comes with a folder is never run unasked",
            "If you trust it, name it with --classifier.",
        )
    return inherited


def _was_named_by_a_user(function: Path, folder: Path) -> bool:
    """A run stores the whole path of its judge, which lies among the user's own files."""
    return function.is_absolute() and not function.resolve().is_relative_to(folder.resolve())


@on_first
def _report(run: RunFolder, written: dict[str, Any], source: str) -> Augmented:
    from tunefork.api.augment_judge import JUDGE_FOLDER, OwnJudge
    from tunefork.generation.measures import Measures
    from tunefork.report.augmentation import write_report
    from tunefork.training.metrics import read_metrics

    judge = run.state.get("judge") and OwnJudge(**run.state["judge"], folder=str(run.path / JUDGE_FOLDER))
    values = run.state["result"] | written | {"judge": judge, "work_dir": str(run.path)}
    measures = {name: values[name] and Measures(**values[name]) for name in ("before", "after", "real", "new")}
    result = settings(Augmented, values | measures, report=str(run.path / REPORT_FILE))
    history = read_metrics(run.path, run.state["settings"]["steps"])
    write_report(Path(result.report), source, values, run.state["settings"], history)
    if result.shortfall:
        lacking = ", ".join(f"{count:,} of {label!r}" for label, count in result.shortfall.items())
        warn(f"some rows could not be found: {lacking}. Raise --effort, or tune for more --steps.")
    return result
