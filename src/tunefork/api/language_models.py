"""All of `tune mlm` and `tune causal` but their signatures."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.api.calls import settings
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tuning import Tuned, check_length, schedule_for, steps_between_measurements
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note, warn
from tunefork.runtime.user_code import describe

if TYPE_CHECKING:
    import torch

    from tunefork.language_modeling.corpus import Corpus
    from tunefork.models.loading import Kind, Loaded

COMMANDS = {"causal": "tune causal", "masked": "tune mlm"}
DEFAULT_LR, DEFAULT_EPOCHS, LONGEST_DEFAULT_WINDOW = 5e-5, 3, 1024
# From random weights the learning rate is this over the model's width, for widths from 256 on.
SCRATCH_LR_BY_WIDTH, NARROWEST = {"causal": 0.25, "masked": 0.125}, 256


def tune_language_model(kind: Kind, arguments: dict[str, Any]) -> Tuned:
    check_length(arguments)

    from tunefork.data.reading import open_table
    from tunefork.training.run_folder import RunFolder

    reading, seed = settings(ReadOptions, arguments), arguments["seed"]
    tables = [open_table(arguments[name], reading) for name in ("data", "eval") if arguments[name] is not None]
    run = RunFolder(Path(arguments["out"]), COMMANDS[kind])
    run.check(run_settings(arguments), resume=arguments["resume"])

    from tunefork.language_modeling import held_out
    from tunefork.language_modeling.causal_objective import CausalObjective
    from tunefork.language_modeling.corpus import Corpus
    from tunefork.language_modeling.masked_objective import MaskedObjective
    from tunefork.language_modeling.masking import Masking
    from tunefork.language_modeling.scorer import Scorer, Settings
    from tunefork.language_modeling.training_rows import RowReader
    from tunefork.models.causal import CausalModel
    from tunefork.runtime.devices import choose_compute
    from tunefork.training.loop import train
    from tunefork.training.validation import Validation
    from tunefork.training.weights import save_model

    masking = settings(Masking, arguments)
    corpora = [Corpus.of(table, arguments["text"], arguments["ids"], None) for table in tables]
    compute = choose_compute(arguments["device"], arguments["precision"], arguments["model"])
    loaded, default_lr = _starting_model(kind, arguments, corpora[0], compute.device)
    window = arguments["window"]
    if window is None:
        window = min(loaded.limits.length, LONGEST_DEFAULT_WINDOW)
    chosen = settings(Settings, arguments, method=kind, masking=masking, window=window, any_length=True)
    scorer = Scorer(loaded, compute, chosen)

    reader = RowReader(corpora[0], scorer)
    rows = reader.read(arguments["limit"])
    if arguments["eval"] is None:
        planned = schedule_for(arguments, len(rows), default_lr, epochs=DEFAULT_EPOCHS)
        rows, measured = held_out.hold_out(rows, planned.steps * planned.batch_size, seed)
    else:
        measured = held_out.sample(RowReader(corpora[1], scorer).read(), seed)
    digests = {"data": rows.digest(), "eval": "" if arguments["eval"] is None else measured.digest()}
    identity = run_settings(arguments) | digests
    run.check(identity, resume=arguments["resume"])

    if run.result is None:
        schedule = schedule_for(arguments, len(rows), default_lr, epochs=DEFAULT_EPOCHS)
        note(
            f"{loaded.name} on {compute}: {schedule.steps:,} steps on {len(rows):,} rows of {corpora[0].column!r} "
            f"({rows.lengths.sum():,} tokens), measured on {len(measured):,}"
        )
        objective = (
            CausalObjective(scorer.model, rows)
            if isinstance(scorer.model, CausalModel)
            else MaskedObjective(scorer.model, rows, scorer)
        )
        measure, every = held_out.Perplexity(scorer, measured), steps_between_measurements(arguments, schedule)
        if arguments["eval_every"] is None:  # so that measuring takes about a sixth of the time at most
            every = max(every, 2 * len(measured) // schedule.batch_size)
        validation = Validation(measure.name, measure, every, lower_is_better=True)
        run.begin(identity, run_options(arguments))
        trained = train(objective, loaded.model, schedule, run.path, "Tuning", validation)
        save_model(loaded, run.path)
        run.finish(trained.summary())
    return Tuned(**run.state["result"], rows=len(rows), skipped=reader.skipped, out=str(arguments["out"]))


def _starting_model(
    kind: Kind, arguments: dict[str, Any], corpus: Corpus, device: torch.device
) -> tuple[Loaded, float]:
    """The model, ready to train, and the learning rate that suits it."""
    from tunefork.models.loading import language_model_kind, load, untrained
    from tunefork.models.loading.added_tokens import AddedTokens
    from tunefork.training.weights import make_trainable

    source, lora, embeddings = arguments["model"], arguments["lora"], arguments["train_embeddings"]
    config = untrained.read_config(source)
    if (found := language_model_kind(config)) != kind:
        raise TuneforkError(
            f"{describe(source)} is a {config.model_type} model, which is not a {kind} language model",
            f"Train it with `tunefork {COMMANDS[found]}`." if found else "Only causal and masked ones can be trained.",
        )
    added = AddedTokens(arguments["add_tokens"])
    if arguments["from_scratch"] or untrained.is_bare_config(source):
        loaded = _from_scratch(kind, config, arguments, corpus, device)
        lr = SCRATCH_LR_BY_WIDTH[kind] / max(NARROWEST, getattr(config.get_text_config(), "hidden_size", 0))
    elif arguments["new_tokenizer"] is not None:
        raise TuneforkError(
            f"--new-tokenizer does not go with the trained weights of {describe(source)}",
            "They belong to their own tokenizer. Add --from-scratch to discard them, or use --add-tokens.",
        )
    else:
        loaded, lr = load(source, kind, device, arguments["tokenizer"], to_train=True, prepare=added.fit), DEFAULT_LR
    if added.ids and lora:  # adapters alone would not open on the base model, whose embedding lacks the new rows
        loaded = dataclasses.replace(loaded, origin=None)
    embeddings = lora is None if embeddings is None else embeddings
    loaded = make_trainable(loaded, lora=lora, embeddings=embeddings, seed=arguments["seed"])
    if added.ids:
        added.train_alone(loaded.model)
    return loaded, lr


def _from_scratch(kind: Kind, config: Any, arguments: dict[str, Any], corpus: Corpus, device: torch.device) -> Loaded:
    from tunefork.language_modeling.new_tokenizer import learn_tokenizer
    from tunefork.models.loading import load, load_tokenizer, untrained
    from tunefork.models.loading.added_tokens import with_tokens

    source, named, size = arguments["model"], arguments["tokenizer"], arguments["new_tokenizer"]
    if arguments["lora"] or arguments["train_embeddings"] is False:
        given = flag("lora" if arguments["lora"] else "no_train_embeddings")
        raise TuneforkError(f"{given} would freeze weights that are random", "Leave it out to train from scratch.")
    if named is not None and size is not None:
        raise TuneforkError("both --tokenizer and --new-tokenizer were given", "Give one of them.")
    if size is not None:
        tokenizer = learn_tokenizer(corpus, size, causal=kind == "causal")
    elif named is not None:
        tokenizer = load_tokenizer(named, config)
    else:
        try:
            tokenizer = load_tokenizer(source if isinstance(source, str | os.PathLike) else config.name_or_path, config)
        except TuneforkError as error:
            raise TuneforkError(
                f"no tokenizer was found with {describe(source)}",
                "Name one with --tokenizer, or learn one from DATA with --new-tokenizer 8000.",
            ) from error
    tokenizer = with_tokens(tokenizer, arguments["add_tokens"])
    model = untrained.build(config, kind, tokenizer, arguments["seed"], source)
    size_of_model = f"{model.num_parameters():,} parameters and {len(tokenizer):,} tokens"
    if arguments["from_scratch"]:
        note(f"starting from random weights: {size_of_model}")
    else:
        warn(f"{describe(source)} holds no weights, so training starts from random ones: {size_of_model}")
    return dataclasses.replace(load(model, kind, device, tokenizer), name=describe(source))
