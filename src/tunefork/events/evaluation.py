"""The job of `evaluate events`: recall, precision and F1, in all, by event type and by document."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tunefork.events.corpus import read_corpus, read_predictions
from tunefork.events.scoring import Counts, Scorer
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.options import Options
from tunefork.runtime.progress import warn


@dataclass(frozen=True)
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


def run(options: EvaluationOptions) -> EventsEvaluated:
    texts = {document.name: document for document in read_corpus(options.gold)}
    golds = {name: document for name, document in texts.items() if document.events is not None}
    if not golds:
        raise TuneforkError(f"{options.gold} holds no .a2 or .ann files", "Give the annotated documents as --gold.")
    answers = {document.name: document.events or [] for document in read_predictions(options.predicted, texts)}
    if unannotated := [name for name in answers if name not in golds]:
        warn(f"{options.gold} has no .a2 or .ann file for {listing(unannotated, most=3)}, which cannot be scored")
        answers = {name: events for name, events in answers.items() if name in golds}
    absent = [name for name in golds if name not in answers]
    if absent and options.missing == "skip":
        warn(
            f"{len(absent):,} of {len(golds):,} gold documents have no prediction and are not scored: "
            f"{listing(absent, most=2)}. With --missing count, their events count as missed"
        )
    classes: dict[str, Counts] = defaultdict(Counts)
    documents = {}
    for name in answers if options.missing == "skip" else golds:
        scorer = Scorer(golds[name], approximate=options.mode == "approximate", task1=options.task1)
        by_type = scorer.by_type(answers.get(name, []))
        documents[name] = _score(sum(by_type.values(), Counts()))
        for kind, counts in by_type.items():
            classes[kind] += counts
    return EventsEvaluated(
        **vars(_score(sum(classes.values(), Counts()))),
        mode=options.mode,
        task1=options.task1,
        documents=len(documents),
        missing=len(absent),
        classes={kind: _score(classes[kind]) for kind in sorted(classes)},
        per_document=documents,
    )


def _score(counts: Counts) -> EventScore:
    return EventScore(**vars(counts), recall=counts.recall, precision=counts.precision, f1=counts.f1)
