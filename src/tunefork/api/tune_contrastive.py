from __future__ import annotations

import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunefork.api.arguments import Data, Location, Model, Pooling, Precision, Tokenizer, Words
from tunefork.api.calls import command, settings
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tuning import Tuned, check_length, schedule_for, steps_between_measurements
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first

if TYPE_CHECKING:
    from tunefork.data.table import Table
    from tunefork.embedding.retrieval import Searches
    from tunefork.embedding.rows import TrainingRows
    from tunefork.embedding.similarity import ScoredPairs
    from tunefork.models.loading.sentence_folder import SentenceSettings
    from tunefork.models.sentence_encoder import SentenceEncoder
    from tunefork.training.run_folder import RunFolder

DEFAULT_LR = 5e-5


@command
def tune_contrastive(
    data: Data,
    *,
    model: Model,
    out: Location,
    negatives: Words = (),
    loss: Literal["2n", "nxn"] = "2n",
    temperature: float = 0.05,
    dropout: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool = False,
    eval: Data | None = None,
    eval_task: Literal["auto", "similarity", "retrieval"] = "auto",
    eval_every: int | None = None,
    save_every: int = 50,
    resume: bool = False,
    tokenizer: Tokenizer | None = None,
    pooling: Pooling = "auto",
    prompt: str | None = None,
    pair_prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    pair: str | None = None,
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
) -> Tuned:
    """Tune a model's vectors with a contrastive loss, on unlabelled texts (SimCSE) or on pairs.

    Args:
        data: Texts, or with --pair, pairs of texts that belong together.
        model: The model to tune: a Hub name, such as sentence-transformers/all-MiniLM-L6-v2, or a folder. Required.
        out: The folder for the tuned model, which sentence-transformers opens, and its metrics. Required.
        pair: The column of each text's partner. Without it, the two views of a text differ by dropout alone.
        negatives: Columns of hard negatives: texts that look like partners and are not.
        label: A column that is 0 where a row's two texts do not belong together. Such rows are left out.
        loss: With 2n each view picks its twin among all others. With nxn each text picks among the partners.
        temperature: What cosine similarities are divided by.
        dropout: The rate for this run. By default the model's own, or 0.1 where it has none and --pair is not given.
        epochs: Passes over the rows, instead of --steps. 1 by default.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
        batch_size: Rows in a step, each a negative for the others.
        accumulate: Hold only one of this many parts of a step in memory, by gradient caching. All negatives stay.
        train_embeddings: Train the token embeddings too.
        eval: Scored pairs, or queries and their documents, to measure on. The best weights are kept.
        eval_task: auto is similarity where --eval has graded scores, else retrieval.
        prompt: Text to put before each text, or the name of one of the model's prompts. It is saved with the model.
        pair_prompt: The same for partners and negatives. By default, the model's own for documents.
        pooling: auto is the model's own, else mean (last for a causal model).
        max_length: Where texts are cut, in tokens, also by the saved model. By default, the model's own limit.
    """
    arguments = dict(locals())
    _check_options(arguments)

    from tunefork.data.examples import digest
    from tunefork.data.reading import open_table
    from tunefork.embedding.rows import TrainingRows

    reading = settings(ReadOptions, arguments)
    rows = TrainingRows.read(open_table(data, reading), text, pair, negatives, label, limit, seed)
    held_out = None if eval is None else _read_eval(open_table(eval, reading), rows, eval_task)

    from tunefork.training.run_folder import RunFolder

    run = RunFolder(Path(out), "tune contrastive")
    identity = run_settings(arguments) | {"data": digest([rows]), "eval": digest([held_out])}
    run.check(identity, resume=resume, ignore=("pair", "negatives"))  # columns count by what they hold
    if run.result is None:
        _tune(arguments, rows, held_out, run, identity)
    return Tuned(**run.state["result"], rows=len(rows.texts), skipped=rows.skipped, out=str(out))


def _tune(
    arguments: dict[str, Any],
    rows: TrainingRows,
    held_out: ScoredPairs | Searches | None,
    run: RunFolder,
    identity: dict[str, Any],
) -> None:
    from tunefork.embedding import objective
    from tunefork.embedding.opening import open_encoder, report_truncated
    from tunefork.embedding.retrieval import Retrieval, Searches
    from tunefork.embedding.similarity import Similarity
    from tunefork.models.sentence_encoder import SentenceEncoder
    from tunefork.runtime.devices import choose_compute
    from tunefork.training import weights
    from tunefork.training.loop import train
    from tunefork.training.validation import Validation

    compute = choose_compute(arguments["device"], arguments["precision"], model := arguments["model"])
    start = open_encoder(
        model, compute, arguments["tokenizer"], arguments["pooling"], arguments["max_length"], to_train=True
    )
    lora, embeddings, seed = (arguments[name] for name in ("lora", "train_embeddings", "seed"))
    loaded = weights.make_trainable(start.loaded, lora=lora, embeddings=embeddings, seed=seed)
    prompts = start.prompts(arguments["prompt"], arguments["pair_prompt"], searching=rows.pair is not None)
    encoder = SentenceEncoder(loaded, _tuned_settings(start, arguments, prompts), start.compute)
    views, cut, inputs = objective.views_of(rows, encoder, prompts)
    report_truncated(cut, inputs, encoder, rows.name)
    if arguments["dropout"] is not None:
        objective.set_dropout(encoder, arguments["dropout"])
    if rows.pair is None:
        objective.ensure_views_differ(encoder, views[0].first, may_add_dropout=arguments["dropout"] is None)

    schedule = schedule_for(
        arguments | {"batch_size": min(arguments["batch_size"], len(views))}, len(views), DEFAULT_LR
    )
    validation = None
    if held_out is not None:
        exact = SentenceEncoder(loaded, encoder.settings, encoder.compute.fp32)
        task = Retrieval(held_out, exact) if isinstance(held_out, Searches) else Similarity(held_out, exact)
        report_truncated(task.truncated, task.input_count, encoder, held_out.name)
        validation = Validation(task.metric, task.measure, steps_between_measurements(arguments, schedule))
    contrastive = objective.ContrastiveObjective(views, encoder, arguments["loss"], arguments["temperature"])
    run.begin(identity, run_options(arguments))
    trained = train(contrastive, encoder.module, schedule, run.path, "Tuning", validation)
    _save(encoder, run.path)
    run.finish(trained.summary())


def _tuned_settings(start: SentenceEncoder, arguments: dict[str, Any], prompts: tuple[str, str]) -> SentenceSettings:
    """The model is measured and saved as it is trained: with this length limit, these prompts, and the cosine."""
    tuned = dataclasses.replace(start.settings, max_length=start.length, similarity="cosine")
    if arguments["prompt"] is None and arguments["pair_prompt"] is None:
        return tuned
    named = {**tuned.prompts, "query": prompts[0], "document": prompts[1]}
    return dataclasses.replace(
        tuned, prompts=named, default_prompt="query" if prompts[0] == prompts[1] else tuned.default_prompt
    )


@on_first
def _save(encoder: SentenceEncoder, folder: Path) -> None:
    from tunefork.models.loading.sentence_folder import write_settings
    from tunefork.training.weights import save_model

    tokenizer = copy.deepcopy(encoder.loaded.tokenizer)
    # sentence-transformers gives no position ids, so padding on the left would change GPT-2's vectors there.
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    if tokenizer.pad_token is None:  # as in GPT-2. sentence-transformers cannot make a batch without one.
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    write_settings(encoder.settings, encoder.token_vectors(encoder.inputs([""])[0])[0].shape[1], folder)
    save_model(dataclasses.replace(encoder.loaded, tokenizer=tokenizer), folder)


def _read_eval(table: Table, rows: TrainingRows, task: str) -> ScoredPairs | Searches:
    """Where the file has the columns that training pairs, it is measured on those."""
    from tunefork.embedding.columns import PairColumns
    from tunefork.embedding.retrieval import Searches
    from tunefork.embedding.similarity import ScoredPairs

    is_alike = {rows.text, rows.pair} <= set(table.columns)
    label = rows.label if rows.label in table.columns else None
    named = (rows.text, rows.pair, label) if is_alike else (None, None, None)
    try:
        columns = PairColumns.find(table, *named)
        columns = columns.scored() if task == "similarity" else columns
    except TuneforkError as error:  # its advice names flags that are here those of DATA
        advice = "Call the columns of --eval sentence1, sentence2 and score, or query and document."
        raise TuneforkError(f"{error.problem} (--eval)", *error.details[:-1], advice) from error
    if task == "similarity" or (task == "auto" and columns.is_graded):
        return ScoredPairs.read(columns, None)
    return Searches.read(columns, [], None)


def _check_options(arguments: dict[str, Any]) -> None:
    check_length(arguments)
    if arguments["batch_size"] == 1 and not arguments["negatives"]:
        raise TuneforkError(
            "--batch-size is 1, so no text has a negative", "Give at least 2; --accumulate saves memory."
        )
    if arguments["pair"] is None and (arguments["label"] is not None or arguments["pair_prompt"] is not None):
        raise TuneforkError(
            "--label and --pair-prompt are for pairs", "Name the partners with --pair, or leave them out."
        )
    if arguments["eval"] is None and (arguments["eval_task"] != "auto" or arguments["eval_every"] is not None):
        raise TuneforkError("--eval-task and --eval-every have no effect without --eval", "Give it, or leave them out.")
