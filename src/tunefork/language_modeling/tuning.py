"""Training a causal or a masked language model, from trained weights or from random ones."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from tunefork.data.token_ids import IdRow
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.masking import Masking
from tunefork.language_modeling.new_tokenizer import learn_tokenizer
from tunefork.language_modeling.objectives import CausalObjective, MaskedObjective
from tunefork.language_modeling.perplexity import perplexity
from tunefork.language_modeling.scorer import Scorer, Settings
from tunefork.language_modeling.training_rows import RowReader, TokenRows, hold_out, sample
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import unpacked
from tunefork.models.loading import Kind, Loaded, language_model_kind, load, load_tokenizer, untrained
from tunefork.models.loading.hub import CONFIG_FILE
from tunefork.models.loading.untrained import AddedTokens
from tunefork.runs.prompting import note_prompting, reads_conversations
from tunefork.runs.run import Run, open_run
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.processes import spread
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe
from tunefork.training.checkpoint import Validation
from tunefork.training.job import TableTuningOptions, Tuned
from tunefork.training.loop import Schedule, train
from tunefork.training.objective import Objective
from tunefork.training.weights import save_model

COMMANDS = {"causal": "tune causal", "masked": "tune mlm"}
ADDS_WHOLE_WORDS = "adds_whole_words"  # in the record of a run
DEFAULT_LR, DEFAULT_EPOCHS, LONGEST_DEFAULT_WINDOW = 5e-5, 3.0, 1024
LEAST_TARGETS, MOST_REPEATS = 256, 64  # a few rows to measure on are masked several times
# From random weights the learning rate is this over the model's width, for widths from 256 on.
SCRATCH_LR_BY_WIDTH, NARROWEST = {"causal": 0.25, "masked": 0.125}, 256


class CausalOptions(TableTuningOptions):
    kind: ClassVar[Kind] = "causal"
    ids: str | None
    from_scratch: bool
    new_tokenizer: int | None
    add_tokens: Sequence[str]
    window: int | None


class MaskedOptions(CausalOptions):
    kind: ClassVar[Kind] = "masked"
    protect: Sequence[str]
    masking: Masking


def run(options: CausalOptions) -> Tuned:
    with open_run(Path(options.out), COMMANDS[options.kind]) as run:
        options = run.reconcile(options, resume=options.resume)
        read = Corpus.with_conversations if options.kind == "causal" and reads_conversations(run) else Corpus.of
        corpora = [read(table, options.text, options.ids, None) for table in options.tables()]
        if options.training.train_embeddings is None:
            options = options.with_values({"train_embeddings": options.training.lora is None})
        compute = options.compute()
        # A stored run goes on with the tokens that it began with.
        added = AddedTokens(options.add_tokens, inside_words=run.started and not run.record.get(ADDS_WHOLE_WORDS))
        if not run.started:
            _check_has_weights(options)
            run.record |= {ADDS_WHOLE_WORDS: True} if options.add_tokens else {}
        loaded, default_lr = _starting_model(options, corpora[0], added, compute.device)
        options = replace(options, window=options.window or min(loaded.limits.length, LONGEST_DEFAULT_WINDOW))
        settings = Settings(options.kind, options.window, seed=options.training.seed, any_length=True)
        if isinstance(options, MaskedOptions):
            settings = replace(settings, protect=options.protect, masking=options.masking)
        scorer = Scorer(loaded, compute, settings)
        for corpus in () if run.started else corpora:
            corpus.check_reads(scorer.unknown, "are left out of the perplexity")

        if not run.started:
            layout = corpora[0].layout
            conversations = layout.conversations(corpora[0].table) if layout else ()
            note_prompting(run, conversations, reads_any=any(corpus.layout for corpus in corpora))
        reader, training = RowReader(corpora[0], scorer), options.training
        rows = reader.read(options.limit)
        if options.eval is None:  # the steps of a run that counts in epochs follow from the rows that are left
            planned = replace(training, steps=None) if training.epochs else training
            visits = (planned.resolved_for(len(rows), DEFAULT_EPOCHS, default_lr).steps or 0) * training.batch_size
            rows, measured = hold_out(rows, visits, training.seed)
        else:
            measured = sample(RowReader(corpora[1], scorer).read(), training.seed)
        run.check(data=rows.digest(), eval="" if options.eval is None else measured.digest())
        if run.result is None:
            if options.eval is not None and not run.measures_on_any_row:
                measured = measured.besides(rows)
            _tune(run, options, scorer, rows, measured, default_lr, corpora[0])
        return Tuned(**run.record["result"], rows=len(rows), skipped=reader.skipped, out=str(options.out))


def _tune(
    run: Run, options: CausalOptions, scorer: Scorer, rows: TokenRows, measured: TokenRows, lr: float, corpus: Corpus
) -> None:
    training, loaded, model = options.training.resolved_for(len(rows), DEFAULT_EPOCHS, lr), scorer.loaded, scorer.model
    # By default, measuring takes about a sixth of the time at most.
    every = options.training.eval_every or max(training.eval_every or 1, 2 * len(measured) // training.batch_size)
    what = f"rows of {corpus.column!r} ({rows.lengths.sum():,} tokens)"
    if corpus.layout:
        answers = sum(len(rows.counted(row) or ()) for row in range(len(rows)))
        what = f"conversations ({rows.lengths.sum():,} tokens, {answers:,} of them in answers)"
    work = f"{training.steps:,} steps on {len(rows):,} {what}, measured on {len(measured):,}"
    note(f"{loaded.name} on {model.compute}: {work}")
    objective: Objective = (
        CausalObjective(model, rows, rows.counted)
        if isinstance(model, CausalModel)
        else MaskedObjective(model, rows, scorer)
    )
    of_training = options.eval is None and np.isin(measured.keys, rows.keys).any()
    validation = None
    if measured:
        measure = (_of_answers if scorer.causal and measured.counted(0) else _of_texts)(scorer, measured)
        name = f"{scorer.settings.method} perplexity{' of training rows' * bool(of_training)}"
        validation = Validation(name, measure, every, lower_is_better=True)
    run.begin(replace(options, training=replace(training, eval_every=every)))
    trained = train(objective, loaded.model, Schedule.of(training, dropout=True), run.path, "Tuning", validation)
    run.save(lambda folder: save_model(loaded, folder))
    run.finish(trained.summary())


def _of_texts(scorer: Scorer, rows: TokenRows) -> Callable[[], float]:
    """Measure the perplexity that `score` would give for these rows. Their masks are the same every time."""
    given = (IdRow(rows[row], rows.types(row), had_mask=True) for row in range(len(rows)))
    passages = [scorer.passages.from_ids(row, "the rows to measure on") for row in given]
    targets = scorer.settings.masking.mask_rate * sum(len(passage.scorable) for passage in passages)
    repeats = min(MOST_REPEATS, math.ceil(LEAST_TARGETS / max(1, targets)))
    exact = Scorer(scorer.loaded, scorer.model.compute.fp32, replace(scorer.settings, repeats=repeats))

    def measure() -> float:
        with unpacked():  # a packed copy of every weight would be stale after one step
            scored = spread(exact.score, passages)
        if not (tokens := sum(row.tokens for row in scored)):
            raise TuneforkError(
                "no token of the rows to measure on was picked", "Raise --mask-rate, or give more rows in --eval."
            )
        return float(perplexity(np.array([-sum(row.logprob for row in scored), tokens])))

    return measure


def _of_answers(scorer: Scorer, rows: TokenRows) -> Callable[[], float]:
    """Measure the perplexity of the tokens that count in these conversations."""
    model = CausalModel(scorer.loaded.model, scorer.model.compute.fp32)
    answered = [(rows[row], np.array(rows.counted(row))) for row in range(len(rows))]

    def nats(some: Sequence[tuple[list[int], np.ndarray]]) -> list[float]:
        found = model.logprobs([ids[: at[0]] for ids, at in some], [ids[at[0] :] for ids, at in some])
        return [-float(values[at - at[0]].sum()) for values, (_, at) in zip(found, some, strict=True)]

    def measure() -> float:
        with unpacked():
            return float(perplexity(np.array([sum(spread(nats, answered)), sum(len(at) for _, at in answered)])))

    return measure


def _check_has_weights(options: CausalOptions) -> None:
    source = options.model
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    if is_folder and not options.from_scratch and untrained.is_bare_config(source):
        raise TuneforkError(
            f"{source} holds no weights, only a configuration",
            "If it should be a trained model, copy or download it again.",
            f"To start from random weights, give --model {Path(source, CONFIG_FILE)}, or add --from-scratch.",
        )


def _starting_model(
    options: CausalOptions, corpus: Corpus, added: AddedTokens, device: torch.device
) -> tuple[Loaded, float]:
    """Return the model, ready to train, and the learning rate that suits it."""
    source, kind = options.model, options.kind
    config = untrained.read_config(source)
    if (found := language_model_kind(config)) != kind:
        raise TuneforkError(
            f"{describe(source)} is a {config.model_type} model, which is not a {kind} language model",
            f"Train it with `tunefork {COMMANDS[found]}`." if found else "Only causal and masked ones can be trained.",
        )
    if options.from_scratch or untrained.is_bare_config(source):
        loaded = _from_scratch(options, config, corpus, added, device)
        lr = SCRATCH_LR_BY_WIDTH[kind] / max(NARROWEST, getattr(config.get_text_config(), "hidden_size", 0))
    elif options.new_tokenizer is not None:
        raise TuneforkError(
            f"--new-tokenizer does not go with the trained weights of {describe(source)}",
            "They belong to their own tokenizer. Add --from-scratch to discard them, or use --add-tokens.",
        )
    else:
        loaded, lr = load(source, kind, device, options.tokenizer, to_train=True, prepare=added.fit), DEFAULT_LR
    if added.ids and options.training.lora:  # adapters alone would not open on the base model, which lacks the new rows
        loaded = replace(loaded, origin=None)
    loaded = options.trainable(loaded)
    if added.ids:
        added.train_alone(loaded.model)
    return loaded, lr


def _from_scratch(
    options: CausalOptions, config: Any, corpus: Corpus, added: AddedTokens, device: torch.device
) -> Loaded:
    source, named, size = options.model, options.tokenizer, options.new_tokenizer
    if options.training.lora or not options.training.train_embeddings:
        given = flag("lora" if options.training.lora else "no_train_embeddings")
        raise TuneforkError(f"{given} would freeze weights that are random", "Leave it out to train from scratch.")
    if named is not None and size is not None:
        raise TuneforkError("both --tokenizer and --new-tokenizer were given", "Give one of them.")
    if size is not None:
        tokenizer = learn_tokenizer(corpus, size, causal=options.kind == "causal")
    elif named is not None:
        tokenizer = load_tokenizer(named, config)
    else:
        place = source if isinstance(source, str | os.PathLike) else config.name_or_path
        try:
            tokenizer = load_tokenizer(Path(place).parent if Path(place).name == CONFIG_FILE else place, config)
        except TuneforkError as error:
            advice = "Name one with --tokenizer, or learn one from DATA with --new-tokenizer 8000."
            raise TuneforkError(f"no tokenizer was found with {describe(source)}", advice) from error
    tokenizer = added.added_to(tokenizer)
    model = untrained.build(config, options.kind, tokenizer, options.training.seed, source)
    note(f"starting from random weights: {model.num_parameters():,} parameters and {len(tokenizer):,} tokens")
    return replace(load(model, options.kind, device, tokenizer), name=describe(source))
