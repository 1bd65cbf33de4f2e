"""The job of `tune events`: from annotated documents to a saved extractor."""

import hashlib
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from tunefork.data.overlap import text_key, unseen
from tunefork.events.actions import Annotated, annotate, learn_schema
from tunefork.events.corpus import read_corpus
from tunefork.events.decoding import Coverage, coverage
from tunefork.events.design import Design, basic_design, full_design
from tunefork.events.documents import Document
from tunefork.events.extractor import Extractor
from tunefork.events.inputs import learn_lexicon
from tunefork.events.phases import REINFORCEMENT, Phases
from tunefork.events.pretrained import most_words
from tunefork.events.pretraining import worth_visiting
from tunefork.events.schema import class_weights
from tunefork.events.standoff import spans_and_events
from tunefork.events.storage import save_extractor
from tunefork.models.language_fit import needs_multilingual
from tunefork.models.loading import Loaded, load
from tunefork.models.unknown_text import MULTILINGUAL_ENCODER, UnknownText
from tunefork.runs.run import Run, open_run
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn
from tunefork.training.job import Tuned, TuningOptions

CELLS = ("gru", "lstm")  # as --model, they stand for no pretrained encoder
HELD_OUT_SHARE, MOST_HELD_OUT, LORA_LR = 0.1, 60, 5e-4
MEASUREMENTS = 1  # with more, a few held-out documents would often pick earlier and worse weights by chance


class EventOptions(TuningOptions):
    reinforce_steps: int | None
    samples: int
    tag_weights: str | Mapping[str, float] | None
    encoder_lr: float | None  # None where the pretrained encoder does not train
    members: int | None


@dataclass(frozen=True)
class EventsTuned(Tuned):
    """`steps`, `seconds_per_step` and `loss` are those of pretraining, `rows` its sentences, `skipped` documents."""

    reinforce_steps: int
    pretrained_f1: float  # the best of each phase on the held-out documents; the better one is kept
    reinforced_f1: float | None
    documents: int
    held_out: int
    coverage: Coverage
    members: int = 1
    measured_members: int = 1  # the F1 is of these; any others also learned the held-out documents


def run(options: EventOptions) -> EventsTuned:
    if options.model in CELLS and (options.training.lora or options.tokenizer or options.encoder_lr):
        problem = f"--model {options.model!r} takes no --lora, --encoder-lr or --tokenizer"
        raise TuneforkError(problem, "They are for a pretrained encoder.")
    with open_run(Path(options.out), "tune events", stages=[REINFORCEMENT], built_in=CELLS) as run:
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
        data = _digest(documents, with_modifiers=not run.started or "design" in run.record)  # else it learned none
        run.check(data=data, eval=_digest(measured, with_modifiers=False), tag_weights=str(weights))
        if run.result is None:
            known = {text_key(document.text) for document in documents if not run.measures_on_any_row}
            measured = unseen(measured, lambda document: text_key(document.text) in known, "documents")
            encoder_lr = options.encoder_lr or (LORA_LR if options.training.lora else None)
            _tune(run, replace(options, tag_weights=weights, encoder_lr=encoder_lr), documents, measured)
    result = run.record["result"] | {"coverage": Coverage(**run.record["result"]["coverage"])}
    return EventsTuned(**result, skipped=skipped, out=str(options.out))


def _tune(run: Run, options: EventOptions, documents: Sequence[Document], measured: Sequence[Document]) -> None:
    compute, seed = options.compute(), options.training.seed
    documents, held_out = (documents, measured) if measured else hold_out(documents, seed)
    encoder = None if options.model in CELLS else _encoder(run, options, compute, [*documents, *held_out])
    rows = annotate(documents, most_words(encoder))
    schema = learn_schema(rows)
    if not schema.event_types:
        raise TuneforkError(f"no event of {options.data} lies within one sentence", "Only such events can be learned.")
    covered, rows = coverage(documents, rows, schema), worth_visiting(rows, schema, seed)
    design, held_out_rows, final_schema = _design(run, options, encoder, rows), [], schema
    # A trained encoder is shared by all members, and reinforcement samples from all, so neither leaves one to measure.
    are_apart = design.members > 1 and not options.encoder_lr and not options.reinforce_steps
    if are_apart and not measured and held_out != documents:
        every = annotate([*documents, *held_out], most_words(encoder))
        final_schema = learn_schema(every)
        held_out_rows = worth_visiting([row for row in every if row.document >= len(documents)], final_schema, seed)
        schema = final_schema.with_rules_of(schema)
    extractor = Extractor(schema, design, learn_lexicon(row.sentence for row in rows), encoder, compute, seed)
    extractor.tag_weights = class_weights(options.tag_weights)
    visited = len(rows) + len(held_out_rows)
    training = options.training.resolved_for(visited, default_epochs(visited, design), 0, MEASUREMENTS)
    options = replace(options, training=training, members=design.members, reinforce_steps=options.reinforce_steps or 0)
    name = encoder.name if encoder else options.model
    note(f"{name} on {compute}: {len(rows):,} sentences of {len(documents):,} documents")
    note(f"{len(schema.event_types)} event types; {covered}")
    run.begin(options)
    if not run.started:
        run.update(design=asdict(extractor.design))

    metric = "training F1" if held_out == documents else "held-out F1"
    phases = Phases(extractor, held_out, metric, training, run.path)
    if options.encoder_lr:
        phases.train_encoder(options.encoder_lr)
    result = phases.pretrain(rows, held_out_rows).summary()
    result |= {"pretrained_f1": result["eval_after"], "reinforce_steps": options.reinforce_steps, "reinforced_f1": None}
    if options.reinforce_steps:
        trained = phases.reinforce(rows, documents, options.reinforce_steps, options.samples)
        result["reinforced_f1"] = max(metrics.get("eval", 0.0) for metrics in trained.history)
        if trained.best and trained.best.step:
            result |= {"eval_after": trained.best.after, "best_step": result["steps"] + trained.best.step}
    phases.measure()  # for the threshold of the weights that were kept
    extractor.schema = final_schema
    result |= {"members": design.members, "measured_members": phases.measured_members}
    save_extractor(extractor, run)
    sizes = {"rows": len(rows), "documents": len(documents), "held_out": len(held_out)}
    run.finish(result | sizes | {"coverage": asdict(covered)})


def _encoder(run: Run, options: EventOptions, compute: Compute, documents: Sequence[Document]) -> Loaded:
    encoder = load(options.model, "encoder", compute.device, options.tokenizer, to_train=True)
    if not run.started:
        texts = (document.text for document in documents)
        UnknownText(encoder.tokenizer, encoder.name, "encoder").check(texts, "the documents", "teach nothing")
    encoder = options.trainable(encoder)
    if not options.encoder_lr:
        encoder.model.requires_grad_(False)
    return encoder


def _design(run: Run, options: EventOptions, encoder: Loaded | None, rows: Sequence[Annotated]) -> Design:
    """A run that has started keeps its design, which is the basic one if it recorded none."""
    basic = basic_design("gru" if options.model == "gru" else "lstm", encoder, trains=bool(options.encoder_lr))
    if run.started:
        design = replace(basic, **run.record.get("design", {}))
        if options.members not in (None, design.members):
            problem = f"the run in {run.path} started with --members {design.members}, not {options.members}"
            raise TuneforkError(problem, "Leave --members out, or name another --out.")
        return design
    return full_design(basic, rows, options.members, is_frozen=encoder is not None and not options.encoder_lr)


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


def default_epochs(sentences: int, design: Design) -> float:
    """A small corpus needs more: 20 over 1,200 sentences, 9 over 6,000, and a fifth fewer if each is read twice."""
    return min(60.0, 700 / math.sqrt(sentences)) * (0.8 if design.consistency else 1)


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


def _digest(documents: Sequence[Document], *, with_modifiers: bool) -> str:
    content: list[object] = [(one.text, spans_and_events(one, lambda _, parts: parts)) for one in documents]
    events = [event for one in documents for event in one.events or ()] if with_modifiers else []
    content += [(number, event.modifiers) for number, event in enumerate(events) if event.modifiers]
    return hashlib.sha256(ascii(content).encode()).hexdigest()
