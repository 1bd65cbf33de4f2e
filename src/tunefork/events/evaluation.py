"""The job of `evaluate events`: the score of the BioNLP shared tasks, in all, by event type and by document."""

import functools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from tunefork.events.corpus import read_corpus, read_predictions
from tunefork.events.documents import Document, Event, Span, inner_first, unnumbered
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note, warn

TASK1_ROLES = ("Theme", "Cause")
_WORD_ENDS = frozenset(" .!?,\"'")


@dataclass(frozen=True)
class Counts:
    gold: int = 0
    gold_match: int = 0
    answer: int = 0
    answer_match: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def recall(self) -> float:
        return self.gold_match / (self.gold or 1)

    @property
    def precision(self) -> float:
        return self.answer_match / (self.answer or 1)

    @property
    def f1(self) -> float:
        return 2 * self.recall * self.precision / (self.recall + self.precision or 1)


class _Distinct(NamedTuple):
    """An event as far as it counts. An argument that is an event is given by its place in the list of them."""

    trigger: Span
    arguments: tuple[tuple[str, Span | int], ...]


class Scorer:
    """Scores events against those of one gold document."""

    def __init__(self, gold: Document, *, approximate: bool = True, task1: bool = False) -> None:
        self.gold, self.approximate, self.task1 = gold, approximate, task1
        self.first_of = {span: group[0] for group in gold.equivalents for span in group}
        self.entities = set(gold.entities or ())
        self.annotated = bytearray(len(gold.text))
        for span in (*self.entities, *gold.others):
            self.annotated[span.start : span.end] = b"\1" * (span.end - span.start)

    def total(self, predicted: Iterable[Event], gold: Iterable[Event] | None = None) -> Counts:
        return sum(self.by_type(predicted, gold).values(), Counts())

    def by_type(self, predicted: Iterable[Event], gold: Iterable[Event] | None = None) -> dict[str, Counts]:
        """`gold` narrows the gold side to some of the document's events."""
        answers = self._distinct(predicted)
        golds = self._distinct((self.gold.events or ()) if gold is None else gold)

        @functools.cache
        def matches(answer: int, right: int, *, nested: bool) -> bool:
            if not self._fits(answers[answer].trigger, golds[right].trigger):
                return False
            ours, theirs = (
                [pair for pair in event.arguments if pair[0] == "Theme" or not (nested and self.approximate)]
                for event in (answers[answer], golds[right])
            )
            return len(ours) == len(theirs) and _all_pair_up([[same(a, b) for b in theirs] for a in ours])

        def same(answer: tuple[str, Span | int], right: tuple[str, Span | int]) -> bool:
            (role, ours), (gold_role, theirs) = answer, right
            if role not in (gold_role, unnumbered(gold_role)):  # a model may know Arg1 and Arg2 only as Arg
                return False
            if isinstance(ours, int) and isinstance(theirs, int):
                return matches(ours, theirs, nested=True)
            if isinstance(ours, Span) and isinstance(theirs, Span):
                return ours == theirs or (theirs not in self.entities and self._fits(ours, theirs))
            return False

        by_start = sorted((event.trigger.start, number) for number, event in enumerate(answers))
        pairs = []
        for right, event in enumerate(golds):
            start, end = self._reach(event.trigger)
            near = by_start[bisect_left(by_start, (start, 0)) : bisect_left(by_start, (end, 0))]
            pairs += [(answer, right) for _, answer in near if matches(answer, right, nested=False)]
        return _counted(golds, answers, pairs)

    def _distinct(self, events: Iterable[Event]) -> list[_Distinct]:
        places: dict[_Distinct, int] = {}
        place_of: dict[Event, int] = {}
        for event in inner_first(events):
            arguments = [
                (role, place_of[target] if isinstance(target, Event) else self.first_of.get(target, target))
                for role, target in event.arguments
                if role in TASK1_ROLES or not self.task1
            ]
            place_of[event] = places.setdefault(
                _Distinct(event.trigger, tuple(sorted(arguments, key=_order))), len(places)
            )
        return list(places)

    def _fits(self, answer: Span, gold: Span) -> bool:
        if answer == gold or not self.approximate or answer.type != gold.type:
            return answer == gold
        start, end = self._reach(gold)
        return start <= answer.start and answer.end <= end

    def _reach(self, span: Span) -> tuple[int, int]:
        """The span, widened by about a word on each side if the score is approximate."""
        if not self.approximate:
            return span.start, span.end
        text, start, end = self.gold.text, span.start - 1, span.end + 1
        while start > 0 and text[start - 1] not in _WORD_ENDS and not self.annotated[start - 1]:
            start -= 1
        while end < len(text) and text[end] not in _WORD_ENDS and not self.annotated[end]:
            end += 1
        return start, end


def _order(argument: tuple[str, Span | int]) -> tuple[str, int, int, str]:
    role, target = argument
    return (role, -1, target, "") if isinstance(target, int) else (role, target.start, target.end, target.type)


def _all_pair_up(fits: list[list[bool]]) -> bool:
    """Whether each row of a square table can have a column of its own that it fits."""
    return not fits or bool(np.array(fits)[linear_sum_assignment(fits, maximize=True)].all())


def _counted(
    golds: Sequence[_Distinct], answers: Sequence[_Distinct], pairs: list[tuple[int, int]]
) -> dict[str, Counts]:
    gold, answer = (Counter(event.trigger.type for event in side) for side in (golds, answers))
    gold_match = Counter(golds[number].trigger.type for number in {right for _, right in pairs})
    answer_match = Counter(answers[number].trigger.type for number in {ours for ours, _ in pairs})
    excess = answer_match - gold_match  # several answers for one gold event earn nothing more
    return {
        kind: Counts(gold[kind], gold_match[kind], answer[kind] - excess[kind], answer_match[kind] - excess[kind])
        for kind in gold | answer
    }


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
    if absent:
        fate = "are not scored" if options.missing == "skip" else "their events count as missed"
        note(f"{len(absent):,} of {len(golds):,} gold documents have no prediction, and {fate}: {listing(absent, 2)}")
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
