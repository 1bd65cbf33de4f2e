"""The score of the BioNLP shared tasks for one document: which predicted events match which gold ones."""

import functools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.optimize import linear_sum_assignment

from tunefork.events.documents import Document, Event, Span, inner_first, unnumbered

TASK1_ROLES = ("Theme", "Cause")
_WORD_ENDS = frozenset(" .!?,\"'")


@dataclass(frozen=True)
class Counts:
    gold: int = 0
    gold_match: int = 0
    answer: int = 0
    answer_match: int = 0
    surplus: int = 0  # answers that match a gold event which another answer has earned; `answer` leaves them out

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
        names = DisjointSet(span for group in gold.equivalents for span in group)
        for first, *others in gold.equivalents:  # lines that share a span are one set
            for other in others:
                names.merge(first, other)
        self.stand_in = {span: names[span] for span in names}
        self.entities = set(gold.entities or ())
        self.annotated = bytearray(len(gold.text))
        for span in (*self.entities, *gold.others):
            self.annotated[span.start : span.end] = b"\1" * (span.end - span.start)

    def total(self, predicted: Iterable[Event], gold: Iterable[Event] | None = None) -> Counts:
        return sum(self.by_type(predicted, gold).values(), Counts())

    def by_type(self, predicted: Iterable[Event], gold: Iterable[Event] | None = None) -> dict[str, Counts]:
        """`gold` narrows the gold side to some of the document's events."""
        return self._compared(predicted, (self.gold.events or ()) if gold is None else gold, of_modifiers=False)

    def by_modifier(self, predicted: Iterable[Event]) -> dict[str, Counts]:
        """A modifier is right if a gold event has it and matches its event, as an argument would have to."""
        return self._compared(predicted, self.gold.events or (), of_modifiers=True)

    def _compared(self, predicted: Iterable[Event], gold: Iterable[Event], *, of_modifiers: bool) -> dict[str, Counts]:
        (answers, answer_modifiers), (golds, gold_modifiers) = self._distinct(predicted), self._distinct(gold)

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
            near = by_start[bisect_left(by_start, (start, 0)) : bisect_left(by_start, (end + 1, 0))]
            pairs += [(answer, right) for _, answer in near if matches(answer, right, nested=of_modifiers)]
        if of_modifiers:
            return _counted(gold_modifiers, answer_modifiers, pairs)
        return _counted([{one.trigger.type} for one in golds], [{one.trigger.type} for one in answers], pairs)

    def _distinct(self, events: Iterable[Event]) -> tuple[list[_Distinct], list[set[str]]]:
        """The events, with those that are the same as one, and the modifiers of each."""
        places: dict[_Distinct, int] = {}
        place_of: dict[Event, int] = {}
        for event in inner_first(events):
            arguments = [
                (role, place_of[target] if isinstance(target, Event) else self.stand_in.get(target, target))
                for role, target in event.arguments
                if role in TASK1_ROLES or not self.task1
            ]
            place_of[event] = places.setdefault(
                _Distinct(event.trigger, tuple(sorted(arguments, key=_order))), len(places)
            )
        modifiers: list[set[str]] = [set() for _ in places]
        for event, place in place_of.items():
            modifiers[place].update(event.modifiers)
        return list(places), modifiers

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


def _counted(golds: Sequence[set[str]], answers: Sequence[set[str]], pairs: list[tuple[int, int]]) -> dict[str, Counts]:
    """Count by class, from the classes of each gold event and of each answer, and the (answer, gold) that match."""
    gold, answer = (Counter(kind for kinds in side for kind in kinds) for side in (golds, answers))
    matched = [(kind, ours, right) for ours, right in pairs for kind in answers[ours] & golds[right]]
    gold_match = Counter(kind for kind, _ in {(kind, right) for kind, _, right in matched})
    answer_match = Counter(kind for kind, _ in {(kind, ours) for kind, ours, _ in matched})
    surplus = answer_match - gold_match
    answer, answer_match = answer - surplus, answer_match - surplus
    return {
        kind: Counts(gold[kind], gold_match[kind], answer[kind], answer_match[kind], surplus[kind])
        for kind in gold | answer
    }
