"""Contrastive tuning of a sentence encoder, on unlabelled texts (SimCSE) or on pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from tunefork.data.examples import digest
from tunefork.data.overlap import text_key, unseen
from tunefork.data.pairs import PairColumns
from tunefork.data.table import Table
from tunefork.embedding import objective, recipe
from tunefork.embedding.rows import TrainingRows
from tunefork.embedding.tasks import Retrieval, ScoredPairs, Searches, Similarity
from tunefork.models.loading.sentence_folder import write_settings
from tunefork.models.sentence_encoder import SentenceEncoder, open_encoder
from tunefork.models.special_tokens import padding_on_the_right
from tunefork.runs.run import Run, open_run
from tunefork.runtime.errors import TuneforkError
from tunefork.training.checkpoint import Validation
from tunefork.training.job import TableTuningOptions, Tuned
from tunefork.training.loop import Schedule, train
from tunefork.training.weights import save_model


class ContrastiveOptions(TableTuningOptions):
    pair: str | None
    negatives: Sequence[str]
    label: str | None
    loss: Literal["2n", "nxn"]
    temperature: float | None
    dropout: float | None
    eval_task: str
    pooling: str
    prompt: str | None
    pair_prompt: str | None
    max_length: int | None


def run(options: ContrastiveOptions) -> Tuned:
    if options.training.batch_size == 1 and not options.negatives:
        advice = "Give at least 2; --accumulate saves memory."
        raise TuneforkError("--batch-size is 1, so no text has a negative", advice)
    if options.pair is None and (options.label is not None or options.pair_prompt is not None):
        advice = "Name the partners with --pair, or leave them out."
        raise TuneforkError("--label and --pair-prompt are for pairs", advice)
    if options.eval is None and (options.eval_task != "auto" or options.training.eval_every is not None):
        raise TuneforkError("--eval-task and --eval-every have no effect without --eval", "Give it, or leave them out.")
    with open_run(Path(options.out), "tune contrastive") as run:
        options = run.reconcile(options, resume=options.resume, free=("pair", "negatives"))  # the digest covers them
        tables, columns = options.tables(), (options.text, options.pair, options.negatives)
        rows = TrainingRows.read(tables[0], *columns, options.label, options.limit, options.training.seed)
        held_out = None if options.eval is None else _read_eval(tables[1], rows, options.eval_task)
        run.check(data=digest([rows]), eval=digest([held_out]))
        if run.result is None:
            _tune(run, options, rows, held_out if run.measures_on_any_row else held_out and _unseen(held_out, rows))
        return Tuned(**run.record["result"], rows=len(rows.texts), skipped=rows.skipped, out=str(options.out))


def _tune(run: Run, options: ContrastiveOptions, rows: TrainingRows, held_out: ScoredPairs | Searches | None) -> None:
    encoder, prompts = _trainable_encoder(options)
    views = objective.views_of(rows, encoder, prompts)
    dropout = options.dropout
    if dropout is not None:
        objective.set_dropout(encoder, dropout)
    if rows.pair is None:
        dropout = objective.ensure_views_differ(encoder, views[0].first, dropout)
    training = replace(options.training, batch_size=min(options.training.batch_size, len(views)))
    if rows.pair is None and not options.negatives:
        training, temperature = recipe.for_texts(training, [one.first for one in views], encoder)
    else:
        training, temperature = recipe.for_pairs(training, len(views))
    options = replace(options, temperature=(temperature := options.temperature or temperature))
    validation = None
    if held_out is not None:
        exact = SentenceEncoder(encoder.loaded, encoder.settings, encoder.compute.fp32)
        task = Retrieval(held_out, exact) if isinstance(held_out, Searches) else Similarity(held_out, exact)
        validation = Validation(task.metric, task.measure, training.eval_every or 1)
    contrastive = objective.ContrastiveObjective(views, encoder, options.loss, temperature)

    every = validation.every if validation else None
    used = replace(training, batch_size=options.training.batch_size, eval_every=every)
    # Any other pooling than these two is the model's own, which the model's checksum covers.
    if "pooling" not in options.given and encoder.settings.modes in (("mean",), ("last",)):
        options = replace(options, pooling=encoder.settings.modes[0])
    run.begin(replace(options, training=used, dropout=dropout, max_length=encoder.length))
    trained = train(contrastive, encoder.module, Schedule.of(training, dropout=True), run.path, "Tuning", validation)
    run.save(lambda folder: _save(encoder, folder))
    run.finish(trained.summary())


def _trainable_encoder(options: ContrastiveOptions) -> tuple[SentenceEncoder, tuple[str, str]]:
    """Return the encoder and its two prompts. It is measured and saved with them, its length limit and the cosine."""
    compute = options.compute()
    start = open_encoder(options.model, compute, options.tokenizer, options.pooling, options.max_length, to_train=True)
    prompts = start.prompts(options.prompt, options.pair_prompt, searching=options.pair is not None)
    settings = replace(start.settings, max_length=start.length, similarity="cosine")
    if options.prompt is not None or options.pair_prompt is not None:
        named = {**settings.prompts, "query": prompts[0], "document": prompts[1]}
        default = "query" if prompts[0] == prompts[1] else settings.default_prompt
        settings = replace(settings, prompts=named, default_prompt=default)
    return SentenceEncoder(options.trainable(start.loaded), settings, compute), prompts


def _save(encoder: SentenceEncoder, folder: Path) -> None:
    tokenizer = padding_on_the_right(encoder.loaded.tokenizer)
    write_settings(encoder.settings, encoder.token_vectors(encoder.inputs([""])[0])[0].shape[1], folder)
    save_model(replace(encoder.loaded, tokenizer=tokenizer), folder)


def _unseen(held_out: ScoredPairs | Searches, rows: TrainingRows) -> ScoredPairs | Searches | None:
    """Leave out the pairs that are trained on, in either order. Unlabelled texts give no pair away."""
    known = {frozenset(map(text_key, texts[:2])) for texts in rows.texts if rows.pair is not None}

    def is_known(*texts: str) -> bool:
        return frozenset(map(text_key, texts)) in known

    if isinstance(held_out, Searches):
        searches = list(held_out.answers.items())
        searches = unseen(searches, lambda one: any(is_known(one[0], answer) for answer in one[1]), "queries")
        return replace(held_out, answers=dict(searches)) if searches else None
    pairs = list(zip(held_out.firsts, held_out.seconds, held_out.scores, strict=True))
    pairs = unseen(pairs, lambda pair: is_known(*pair[:2]))
    if len({score for _, _, score in pairs}) < 2:
        return None
    firsts, seconds, scores = map(list, zip(*pairs, strict=True))
    return replace(held_out, firsts=firsts, seconds=seconds, scores=np.array(scores))


def _read_eval(table: Table, rows: TrainingRows, task: str) -> ScoredPairs | Searches:
    """Read the rows to measure on, from the same columns as in training where the table has them."""
    is_alike = {rows.text, rows.pair} <= set(table.columns)
    label = rows.label if rows.label in table.columns else None
    label = f"{label}={rows.true}" if label and rows.true else label
    named = (rows.text, rows.pair, label) if is_alike else (None, None, None)
    try:
        columns = PairColumns.find(table, *named)
        columns = columns.scored() if task == "similarity" else columns
    except TuneforkError as error:  # its advice names flags that are here those of DATA
        advice = "Call the columns of --eval sentence1, sentence2 and score, or query and document."
        raise TuneforkError(f"{error.problem} (--eval)", *error.details[:-1], advice) from error
    if task == "similarity" or (task == "auto" and columns.is_graded):
        return ScoredPairs.read(columns, None)
    return Searches.read(columns.marked(named[2], graded=True), [], None)
