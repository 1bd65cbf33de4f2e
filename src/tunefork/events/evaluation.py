"""The job of `evaluate events`: the score of the BioNLP shared tasks, in all, by event type and by document."""

from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path

from tunefork.events.corpus import read_corpus, read_predictions
from tunefork.events.scoring import Counts, Scorer
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note, warn


class EvaluationOptions(Options):
    predicted: Path
    gold: Path
    mode: str
    task1: bool
    missing: str


@dataclass(frozen=True)
class EventScore:
    gold: int
    gold_match: int
    answer: int
    answer_match: int
    recall: float
    precision: float
    f1: float


@dataclass(frozen=True)
class EventsEvaluated(EventScore):
    mode: str
    task1: bool
    documents: int
    missing: int  # gold documents without a prediction
    classes: dict[str, EventScore]
    per_document: dict[str, EventScore]
    modifiers: dict[str, EventScore]  # such as Negation; they are no part of the other figures
    not_counted: dict[str, int]  # predicted events that `answer` leaves out: repeated, surplus and without_gold


def run(options: EvaluationOptions) -> EventsEvaluated:
    texts = {document.name: document for document in read_corpus(options.gold)}
    golds = {name: document for name, document in texts.items() if document.events is not None}
    if not golds:
        raise TuneforkError(f"{options.gold} holds no .a2 or .ann files", "Give the annotated documents as --gold.")
    answers = {document.name: document.events or [] for document in read_predictions(options.predicted, texts)}
    in_all = sum(map(len, answers.values()))
    if unannotated := [name for name in answers if name not in golds]:
        warn(f"{options.gold} has no .a2 or .ann file for {listing(unannotated, most=3)}, which cannot be scored")
        answers = {name: events for name, events in answers.items() if name in golds}
    absent = [name for name in golds if name not in answers]
    if absent:
        fate = "are not scored" if options.missing == "skip" else "their events count as missed"
        note(f"{len(absent):,} of {len(golds):,} gold documents have no prediction, and {fate}: {listing(absent, 2)}")
    classes: dict[str, Counts] = defaultdict(Counts)
    modifiers: dict[str, Counts] = defaultdict(Counts)
    documents = {}
    for name in answers if options.missing == "skip" else golds:
        scorer = Scorer(golds[name], approximate=options.mode == "approximate", task1=options.task1)
        by_type = scorer.by_type(answers.get(name, []))
        documents[name] = _score(sum(by_type.values(), Counts()))
        for kind, counts in by_type.items():
            classes[kind] += counts
        for kind, counts in scorer.by_modifier(answers.get(name, [])).items():
            modifiers[kind] += counts
    total, scored = sum(classes.values(), Counts()), sum(map(len, answers.values()))
    repeated = scored - total.answer - total.surplus
    return EventsEvaluated(
        **vars(_score(total)),
        mode=options.mode,
        task1=options.task1,
        documents=len(documents),
        missing=len(absent),
        classes={kind: _score(classes[kind]) for kind in sorted(classes)},
        per_document=documents,
        modifiers={kind: _score(modifiers[kind]) for kind in sorted(modifiers)},
        not_counted={"repeated": repeated, "surplus": total.surplus, "without_gold": in_all - scored},
    )


def _score(counts: Counts) -> EventScore:
    return EventScore(**{field.name: getattr(counts, field.name) for field in fields(EventScore)})
