from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tunefork.api.arguments import Data, Location, Model, Precision, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tuning import Tuned, check_length, schedule_for, steps_between_measurements
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note, warn

DEFAULT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_LR, DEFAULT_EPOCHS = 5e-5, 2.0
MOST_EVAL_ROWS = 5000


@dataclass(frozen=True)
class TunedClassifier(Tuned):
    labels: list[str]
    accuracy: float | None  # on rows that the model did not train on, as is the next
    macro_f1: float | None
    measured_rows: int
    cross_validated: bool


@command
def tune_classifier(
    data: Data,
    *,
    out: Location,
    model: Model = DEFAULT_ENCODER,
    balance: bool = False,
    tokenizer: Tokenizer | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 32,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool = False,
    eval: Data | None = None,
    eval_every: int | None = None,
    save_every: int = 200,
    resume: bool = False,
    text: str | None = None,
    label: str | None = None,
    ids: str | None = None,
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
) -> TunedClassifier:
    """Train a text classifier, on twenty rows a label or on thousands.

    A linear head is fitted to the frozen encoder. From 1,000 rows on, the whole model is then tuned.

    Args:
        data: Rows with a text and a label.
        out: The folder for the classifier. Required.
        model: The encoder to start from, or a classifier of the same labels to train further.
        balance: Give every label the same weight, however rare.
        steps: Steps of tuning the whole model. 0 fits only the head.
        epochs: Passes over the rows, instead of --steps. By default 2, and none below 1,000 rows.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
        eval: Rows to measure on and choose the best step by, at most 5,000. By default a tenth of DATA is held out.
    """
    arguments = dict(locals())
    check_length(arguments)

    from tunefork.data.examples import ExampleReader, digest
    from tunefork.data.reading import open_table
    from tunefork.training.run_folder import RunFolder

    tables = [open_table(source, settings(ReadOptions, arguments)) for source in (data, eval) if source is not None]
    readers = [ExampleReader.find(table, text, ids).labelled(label) for table in tables]
    run = RunFolder(Path(out), "tune classifier")
    run.check(run_settings(arguments), resume=resume)
    for reader in readers:
        reader.decode = lambda ids: " ".join(map(str, ids))  # rows of ids need a text only to tell copies apart
    examples = readers[0].sample(limit, seed)
    held_out = [] if eval is None else readers[1].sample(MOST_EVAL_ROWS, seed)
    identity = run_settings(arguments) | {"data": digest(examples), "eval": digest(held_out)}
    run.check(identity, resume=resume)

    if run.result is None:
        from tunefork.classification import tuning
        from tunefork.classification.labelled import Labels
        from tunefork.classification.starting import Start
        from tunefork.models.language_fit import warn_of_misfit
        from tunefork.runtime.devices import choose_compute

        labels = Labels.of(examples, str(readers[0].label), tables[0].name)
        labels.check(held_out, tables[-1].name)
        known = {example.text for example in examples}
        if shared := sum(example.text in known for example in held_out):
            warn(f"{shared:,} of the {len(held_out):,} rows of --eval are also in DATA, which flatters the accuracy")
        compute = choose_compute(device, precision, model)
        start = Start.of(model, tokenizer, labels, compute, seed)
        if readers[0].text:
            warn_of_misfit(start.loaded, [example.text for example in examples], "encoder")
        tunes = start.has_trained_head or len(examples) >= tuning.LEAST_ROWS_TO_TUNE
        tunes = bool(epochs or (tunes if steps is None else steps))
        if not tunes and (unused := [name for name in ("lr", "lora", "train_embeddings") if arguments[name]]):
            problem = f"{flag(unused[0])} has no effect where only the head is fitted"
            raise TuneforkError(problem, "Give --epochs or --steps to tune the whole model, or leave it out.")
        if tunes and eval is None:
            examples, held_out = tuning.split_for_choosing(examples, seed)
        schedule = schedule_for(arguments, len(examples), DEFAULT_LR, epochs=DEFAULT_EPOCHS * tunes)
        how = f"a linear head, then {schedule.steps:,} steps" if tunes else "a linear head on the frozen encoder"
        how = f"{schedule.steps:,} steps" if start.has_trained_head else how
        note(f"{start.loaded.name} on {compute}: {len(examples):,} rows, {len(labels):,} labels, {how}")
        recipe = tuning.Recipe(
            schedule, steps_between_measurements(arguments, schedule), lora, train_embeddings, balance
        )
        run.begin(identity, run_options(arguments))
        run.finish(tuning.tune_classifier(start, examples, held_out, recipe, compute, run.path))
    return TunedClassifier(**run.state["result"], skipped=readers[0].skipped, out=str(out))
