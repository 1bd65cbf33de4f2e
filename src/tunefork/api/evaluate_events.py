from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tunefork.api.arguments import Location
from tunefork.api.calls import command
from tunefork.events.scoring import Counts, Scorer
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn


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


@command
def evaluate_events(
    predicted: Location,
    *,
    gold: Location,
    mode: Literal["strict", "approximate"] = "approximate",
    task1: bool = False,
    missing: Literal["skip", "count"] = "skip",
    config: Location | None = None,
) -> EventsEvaluated:
    """Score predicted events as the BioNLP shared tasks do.

    Args:
        predicted: A folder or an archive of .a2 or .ann files.
        gold: A folder or an archive of the annotated documents. Required.
        mode: approximate lets a trigger reach about a word further, and asks of a nested event only for its Themes.
        task1: Count only the roles Theme and Cause, as Task 1 of the 2011 shared task did.
        missing: Whether a gold document without a prediction is skipped, or its events count as missed.
    """
    from tunefork.events.corpus import read_corpus, read_predictions

    texts = {document.name: document for document in read_corpus(Path(gold))}
    golds = {name: document for name, document in texts.items() if document.events is not None}
    if not golds:
        raise TuneforkError(f"{gold} holds no .a2 or .ann files", "Give the annotated documents as --gold.")
    answers = {document.name: document.events or [] for document in read_predictions(Path(predicted), texts)}
    if unannotated := [name for name in answers if name not in golds]:
        warn(f"{gold} has no .a2 or .ann file for {listing(unannotated, most=3)}, which cannot be scored")
        answers = {name: events for name, events in answers.items() if name in golds}
    absent = [name for name in golds if name not in answers]
    if absent and missing == "skip":
        warn(
            f"{len(absent):,} of {len(golds):,} gold documents have no prediction and are not scored: "
            f"{listing(absent, most=2)}. With --missing count, their events count as missed"
        )
    classes: dict[str, Counts] = defaultdict(Counts)
    documents = {}
    for name in answers if missing == "skip" else golds:
        by_type = Scorer(golds[name], approximate=mode == "approximate", task1=task1).by_type(answers.get(name, []))
        documents[name] = _score(sum(by_type.values(), Counts()))
        for kind, counts in by_type.items():
            classes[kind] += counts
    return EventsEvaluated(
        **vars(_score(sum(classes.values(), Counts()))),
        mode=mode,
        task1=task1,
        documents=len(documents),
        missing=len(absent),
        classes={kind: _score(classes[kind]) for kind in sorted(classes)},
        per_document=documents,
    )


def _score(counts: Counts) -> EventScore:
    return EventScore(**vars(counts), recall=counts.recall, precision=counts.precision, f1=counts.f1)
