"""Training an extractor: pretraining, then reinforcement, each keeping the weights that do best on other documents."""

import hashlib
import math
import random
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tunefork.data.overlap import text_key, unseen
from tunefork.events.actions import Annotated, annotate, learn_schema
from tunefork.events.corpus import read_corpus
from tunefork.events.decoding import Coverage, coverage
from tunefork.events.documents import Document
from tunefork.events.extractor import PRETRAINED, Extractor, calibrate, save_extractor
from tunefork.events.inputs import learn_lexicon
from tunefork.events.objectives import Pretraining, Reinforcement, worth_visiting
from tunefork.events.pretrained import layers_to_read, most_words
from tunefork.events.schema import class_weights
from tunefork.events.scoring import Scorer
from tunefork.events.standoff import spans_and_events
from tunefork.models.language_fit import needs_multilingual
from tunefork.models.loading import load
from tunefork.models.unknown_text import MULTILINGUAL_ENCODER, UnknownText
from tunefork.runs.run import Run, open_run
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress, warn
from tunefork.training.checkpoint import Validation
from tunefork.training.job import Tuned, TuningOptions
from tunefork.training.loop import Schedule, train
from tunefork.training.objective import Visit

CELLS = ("gru", "lstm")  # as --model, they stand for no pretrained encoder
HELD_OUT_SHARE, MOST_HELD_OUT, LORA_LR = 0.1, 60, 5e-4
REINFORCED_SHARE, REINFORCEMENT_LR_SHARE = 0.08, 0.05  # of the steps and of the learning rate of pretraining
WINDOW = 6  # steps that share out their sentences by length


class EventOptions(TuningOptions):
    reinforce_steps: int | None
    samples: int
    tag_weights: str | Mapping[str, float] | None
    encoder_lr: float | None  # None where the pretrained encoder does not train


@dataclass(frozen=True)
class EventsTuned(Tuned):
    """`steps`, `seconds_per_step` and `loss` are those of pretraining, `rows` its sentences, `skipped` documents."""

    reinforce_steps: int
    pretrained_f1: float  # the best of each phase on the held-out documents; the better one is saved
    reinforced_f1: float | None
    documents: int
    held_out: int
    coverage: Coverage


def run(options: EventOptions) -> EventsTuned:
    if options.model in CELLS and (options.training.lora or options.tokenizer or options.encoder_lr):
        problem = f"--model {options.model} takes no --lora, --encoder-lr or --tokenizer"
        raise TuneforkError(problem, "They are for a pretrained encoder.")
    with open_run(Path(options.out), "tune events", stages=["reinforcement"], built_in=CELLS) as run:
        options, seed = run.reconcile(options, resume=options.resume), options.training.seed
        weights = class_weights(options.tag_weights)
        documents, skipped = _annotated(options.data, options.limit, seed, to_train=True)
        measured = [] if options.eval is None else _annotated(options.eval, None, seed)[0]
        if (
            "model" not in options.given
            and not run.started
            and needs_multilingual(options.model, [d.text for d in documents])
        ):
            options = run.settle(options, model=MULTILINGUAL_ENCODER)
        # --tag-weights changes some of the defaults, so it is compared by the weights that come of it.
        run.check(data=_digest(documents), eval=_digest(measured), tag_weights=str(weights))
        if run.result is None:
            known = {text_key(document.text) for document in documents if not run.measures_on_any_row}
            measured = unseen(measured, lambda document: text_key(document.text) in known, "documents")
            documents, measured = (documents, measured) if measured else hold_out(documents, seed)
            encoder_lr = options.encoder_lr or (LORA_LR if options.training.lora else None)
            _tune(run, replace(options, tag_weights=weights, encoder_lr=encoder_lr), documents, measured)
    result = run.record["result"] | {"coverage": Coverage(**run.record["result"]["coverage"])}
    return EventsTuned(**result, skipped=skipped, out=str(options.out))


def _tune(run: Run, options: EventOptions, documents: Sequence[Document], held_out: Sequence[Document]) -> None:
    compute, seed = options.compute(), options.training.seed
    encoder, layers = None, []
    if options.model not in CELLS:
        encoder = load(options.model, "encoder", compute.device, options.tokenizer, to_train=True)
        if not run.started:
            texts = (document.text for document in [*documents, *held_out])
            UnknownText(encoder.tokenizer, encoder.name, "encoder").check(texts, "the documents", "teach nothing")
        layers = layers_to_read(encoder.model.config.num_hidden_layers, trains=bool(options.encoder_lr))
        encoder = options.trainable(encoder)
        if not options.encoder_lr:
            encoder.model.requires_grad_(False)
    rows = annotate(documents, most_words(encoder))
    schema = learn_schema(rows)
    if not schema.event_types:
        raise TuneforkError(f"no event of {options.data} lies within one sentence", "Only such events can be learned.")
    covered, rows = coverage(documents, rows, schema), worth_visiting(rows, schema, seed)
    lexicon = learn_lexicon(row.sentence for row in rows)
    extractor = Extractor(schema, lexicon, encoder, layers, "gru" if options.model == "gru" else "lstm", compute, seed)
    extractor.tag_weights = class_weights(options.tag_weights)
    options = replace(options, training=options.training.resolved_for(len(rows), default_epochs(len(rows)), 0))
    if options.reinforce_steps is None:
        options = replace(options, reinforce_steps=math.ceil(REINFORCED_SHARE * (options.training.steps or 0)))
    name = encoder.name if encoder else options.model
    note(f"{name} on {compute}: {len(rows):,} sentences of {len(documents):,} documents")
    note(f"{len(schema.event_types)} event types; {covered}")
    run.begin(options)
    result = _train(extractor, documents, rows, held_out, options, run.path)
    save_extractor(extractor, run)
    sizes = {"rows": len(rows), "documents": len(documents), "held_out": len(held_out)}
    run.finish(result | sizes | {"coverage": asdict(covered)})


def _annotated(
    source: str | PathLike[str], limit: int | None, seed: int, *, to_train: bool = False
) -> tuple[list[Document], int]:
    """Read the documents that have a file of events, and count those that have none."""
    found = read_corpus(Path(source), to_train=to_train)
    documents = [replace(one, entities=one.entities or []) for one in found if one.events is not None]
    skipped = len(found) - len(documents)
    if limit is not None and limit < len(documents):
        documents = random.Random(seed).sample(documents, limit)
    if not any(document.events for document in documents):
        advice = "Each .txt needs an .a2 or an .ann file, and some an E line."
        raise TuneforkError(f"the documents of {source} hold no events", advice)
    if skipped:
        warn(f"{skipped:,} of the documents of {source} have no .a2 or .ann file, and are left out")
    return documents, skipped


def default_epochs(sentences: int) -> float:
    """A small corpus needs more passes: 20 over 1,200 sentences, 9 over 6,000."""
    return min(60.0, 700 / math.sqrt(sentences))


def hold_out(documents: Sequence[Document], seed: int) -> tuple[list[Document], list[Document]]:
    """Documents to train on, and a seeded sample to measure on. Each side has some with events."""
    with_events = [number for number, document in enumerate(documents) if document.events]
    if len(with_events) < 2:
        note("only one document has events, so none is held out, and the F1 is that of training")
        return list(documents), list(documents)
    rng = np.random.default_rng(seed)
    trains, measures = rng.permutation(with_events)[:2].tolist()
    rest = [number for number in rng.permutation(len(documents)).tolist() if number not in (trains, measures)]
    held = {measures, *rest[: min(MOST_HELD_OUT, math.ceil(HELD_OUT_SHARE * len(documents))) - 1]}
    return [one for n, one in enumerate(documents) if n not in held], [documents[n] for n in sorted(held)]


def _digest(documents: Sequence[Document]) -> str:
    content = [(document.text, spans_and_events(document, lambda _, parts: parts)) for document in documents]
    return hashlib.sha256(ascii(content).encode()).hexdigest()


def _train(
    extractor: Extractor,
    documents: Sequence[Document],
    rows: Sequence[Annotated],
    held_out: Sequence[Document],
    options: EventOptions,
    folder: Path,
) -> dict[str, Any]:
    """Pretrain and then reinforce on `rows`, the sentences of `documents`. Return the fields of the result."""
    policy, every = extractor.policy, options.training.eval_every or 1
    schedule, held_out_scorers = Schedule.of(options.training, dropout=True), list(map(Scorer, held_out))

    def measure() -> float:
        with extractor.pretrained.measuring() if extractor.pretrained else nullcontext():
            return calibrate(extractor, held_out_scorers)

    objective = Pretraining(extractor, rows, schedule.seed)
    factors = {PRETRAINED: (options.encoder_lr or 0) / schedule.lr}
    if options.encoder_lr is None:
        _read_once(extractor, objective, held_out)
    else:
        _no_attention_dropout(policy)

    metric = "training F1" if held_out == documents else "held-out F1"
    validation, first = Validation(metric, measure, every), _alike(schedule, objective.rows)
    result = train(objective, policy, first, folder, "pretraining", validation, factors).summary()
    result |= {"pretrained_f1": result["eval_after"], "reinforce_steps": options.reinforce_steps, "reinforced_f1": None}

    if steps := options.reinforce_steps:
        seed, lr = schedule.seed + 1, REINFORCEMENT_LR_SHARE * schedule.lr
        game = Reinforcement(extractor, rows, list(map(Scorer, documents)), options.samples, seed)
        second = _alike(replace(schedule, steps=steps, lr=lr, seed=seed), game.rows)
        validation = Validation(metric, measure, min(every, math.ceil(steps / 2)))
        trained = train(game, policy, second, folder / "reinforcement", "reinforcement", validation, factors)
        result["reinforced_f1"] = max(metrics.get("eval", 0.0) for metrics in trained.history)
        if trained.best and trained.best.step:
            result |= {"eval_after": trained.best.after, "best_step": schedule.steps + trained.best.step}
    measure()  # for the threshold of the weights that were kept
    return result


@dataclass(frozen=True)
class AlikeSchedule(Schedule):
    """Steps whose sentences are of about one length, since a recurrent layer also works on a batch's padding."""

    lengths: tuple[int, ...] = ()  # of each row

    def visits(self, step: int, rows: int) -> list[Visit]:
        window, place = divmod(step - 1, WINDOW)
        steps = range(window * WINDOW + 1, min((window + 1) * WINDOW, self.steps) + 1)
        shared = [visit for one in steps for visit in Schedule.visits(self, one, rows)]
        shared.sort(key=lambda visit: self.lengths[visit.row])
        first = self.batch_size * np.random.default_rng([self.seed, window]).permutation(len(steps))[place]
        return shared[first : first + self.batch_size]


def _alike(schedule: Schedule, rows: Sequence[Annotated]) -> Schedule:
    return AlikeSchedule(**vars(schedule), lengths=tuple(len(row.sentence) for row in rows))


def _read_once(extractor: Extractor, objective: Pretraining, held_out: Sequence[Document]) -> None:
    if extractor.pretrained is None:
        return
    measured = [row.sentence for row in annotate(held_out, most_words(extractor.encoder))]
    pieces = [extractor.inputs.prepare(one).pieces for one in measured if extractor.schema.may_hold_event(one)]
    with progress("reading sentences", len(objective.prepared) + len(pieces)) as advance:
        extractor.pretrained.remember([row.pieces for row in objective.prepared], advance)
        with extractor.pretrained.measuring():
            extractor.pretrained.remember(pieces, advance)


def _no_attention_dropout(policy: nn.Module) -> None:
    """With it, a CPU cannot use its fused attention, and a step takes a tenth longer."""
    for name, module in policy.named_modules():
        if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
            module.p = 0.0
