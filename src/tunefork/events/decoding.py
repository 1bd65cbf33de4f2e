"""From the actions of both policies, or their chances, to events, and how many gold events actions can express."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from tunefork.events import grouping
from tunefork.events.actions import Annotated, Trigger, lower_actions, triggers_of, upper_actions
from tunefork.events.documents import Document, Event, Sentence, Span, inner_first
from tunefork.events.schema import ENTITY, EVENT, TEXT, TRI_B, TRI_I, TRIGGER, Schema
from tunefork.events.scoring import Counts, Scorer

LEAST_ARGUMENT, LEAST_MODIFIER = 0.5, 0.25  # the chances of a likely link and of a likely modifier
MOST_ARGUMENTS, MOST_EVENTS, MOST_DEPTH = 14, 48, 10  # for one trigger
_LINES = {"R": "relation", "*": "relation", "A": "attribute", "M": "attribute", "N": "normalisation"}


class Link(NamedTuple):
    """From a trigger to one of its arguments."""

    chance: float
    role: str
    words: range
    target: Span | int  # a number is another trigger's


def decode_actions(sentence: Sentence, triggers: Sequence[Trigger], tags: np.ndarray, schema: Schema) -> list[Event]:
    """`tags` is [triggers, words]."""
    chances = np.eye(len(schema.tags), dtype=np.float32)[tags]
    return Reading(sentence, triggers, chances, np.ones(len(triggers)), {}, schema).events(0.5)


class Reading:
    """All that the policies make of one sentence."""

    def __init__(
        self,
        sentence: Sentence,
        triggers: Sequence[Trigger],
        chances: np.ndarray,  # [triggers, words, tags]
        beliefs: np.ndarray,  # [triggers]
        modifiers: Mapping[str, np.ndarray],  # the chances of each: [triggers, words]
        schema: Schema,
    ) -> None:
        self.sentence, self.triggers, self.beliefs, self.schema = sentence, triggers, beliefs.tolist(), schema
        self.modifiers = modifiers
        likeliest, arguments = chances.argmax(-1), schema.tags.of_arguments(chances)
        self.spans = [self._span(trigger, tags) for trigger, tags in zip(triggers, likeliest, strict=True)]
        self.links = [
            [
                *self._to_entities(kind, arguments[number, :, :, ENTITY]),
                *self._to_triggers(number, arguments[number, :, :, TRIGGER].sum(-1)),
                *self._to_text(kind, likeliest[number], chances[number]),
            ]
            for number, (_, kind) in enumerate(triggers)
        ]

    def events(self, least_chance: float) -> list[Event]:
        """An event is no likelier than those nested in it, so these come with it."""
        kept = self._without_cycles()
        built: dict[int, list[Event]] = {}

        def build(number: int, depth: int = 0) -> list[Event]:
            if number not in built:
                built[number] = []
                if depth < MOST_DEPTH:
                    options = [build(to, depth + 1) if isinstance(to, int) else [to] for *_, to in kept[number]]
                    links = [(link, found) for link, found in zip(kept[number], options, strict=True) if found]
                    built[number] = list(islice(self._grouped(number, links[:MOST_ARGUMENTS]), MOST_EVENTS))
            return built[number]

        found = (event for number in range(len(self.triggers)) for event in build(number))
        return inner_first(event for event in found if event.chance >= least_chance)

    def _span(self, trigger: Trigger, tags: np.ndarray) -> Span:
        span = self.sentence.span(trigger.type, _own_words(tags, trigger.word))
        text = self.sentence.text[span.start : span.end]
        before, after = self.schema.trimmed.get(f"{span.type} {text.lower()}", (0, 0))
        return Span(span.type, span.start + before, span.end - after) if before + after < len(text) else span

    def _to_entities(self, kind: str, chances: np.ndarray) -> Iterator[Link]:
        """`chances` is [words, roles, 2]. Of entities that overlap, the tags must begin and end with the right one."""
        for span in self.sentence.entities:
            words = self.sentence.cover(span)
            chance = np.minimum(chances[words.start, :, 0], 1 - chances[words.stop, :, 1])
            if len(words) > 1:
                chance = np.minimum(chance, chances[words.start + 1 : words.stop, :, 1].mean(0))
            yield from self._best_role(kind, span.type, chance, words, span)

    def _to_triggers(self, number: int, chances: np.ndarray) -> Iterator[Link]:
        """`chances` is [words, roles]. Of the triggers at one word, the first takes the next as its argument."""
        head, kind = self.triggers[number]
        for other, (word, _) in enumerate(self.triggers):
            is_first = other == 0 or self.triggers[other - 1].word != word
            if other == number + 1 if word == head else is_first:
                yield from self._best_role(kind, EVENT, chances[word], range(word, word + 1), other)

    def _to_text(self, kind: str, tags: np.ndarray, chances: np.ndarray) -> Iterator[Link]:
        for role, text_type in self.schema.text_types[kind].items():
            begin = self.schema.tags.begin(role, TEXT)
            for first in np.flatnonzero(tags[1:-1] == begin) + 1:
                words = range(
                    first, next((at for at in range(first + 1, len(tags)) if tags[at] != begin + 1), first + 1)
                )
                yield Link(float(chances[first, begin]), role, words, self.sentence.span(text_type, words))

    def _best_role(self, kind: str, of: str, chances: np.ndarray, words: range, target: Span | int) -> Iterator[Link]:
        roles = [role for role, types in self.schema.takes[kind].items() if of in types]
        chance, role = max(((float(chances[self.schema.roles.index(role)]), role) for role in roles), default=(0, ""))
        if chance > 0:
            yield Link(chance, role, words, target)

    def _likely(self, number: int) -> list[Link]:
        """Where the likely links make no event, the likeliest that would is taken too."""
        shapes, links = self.schema.shapes[self.triggers[number].type], self.links[number]
        likely = [link for link in links if link.chance >= LEAST_ARGUMENT]
        if [] in shapes or any([link.role] in shapes for link in likely):
            return likely
        return likely + sorted((link for link in links if [link.role] in shapes), key=lambda link: -link.chance)[:1]

    def _without_cycles(self) -> list[list[Link]]:
        """Each trigger's links, likeliest first. Of those that would form a cycle, the least likely goes."""
        kept: list[list[Link]] = [[] for _ in self.triggers]
        below = [{number} for number in range(len(kept))]
        links = [(number, link) for number in range(len(kept)) for link in self._likely(number)]
        for number, link in sorted(links, key=lambda pair: -pair[1].chance):
            if isinstance(link.target, int):
                if number in below[link.target]:
                    continue
                for reached in below:
                    if number in reached:
                        reached |= below[link.target]
            kept[number].append(link)
        return kept

    def _grouped(self, number: int, links: Sequence[tuple[Link, Sequence[Span | Event]]]) -> Iterator[Event]:
        """Each link comes with what it may stand for: a span, or any event of another trigger."""
        head, kind = self.triggers[number]
        shapes, words = self.schema.shapes[kind], self.sentence.words

        def together(first: int, second: int) -> bool:
            one, other = links[first][0], links[second][0]
            if one.role != other.role:
                return True
            cues = grouping.cues(words, head, kind, one.role, one.words, other.words)
            return sum(self.schema.together.get(cue, 0.0) for cue in cues) > 0

        def seen_parts(group: list[int]) -> list[tuple[int, ...]]:
            """The group if its shape was seen in training, else its largest parts whose shapes were."""
            for size in range(min(len(group), max(map(len, shapes))), -1, -1):
                parts = [part for part in combinations(group, size) if sorted(links[n][0].role for n in part) in shapes]
                if parts:
                    return parts
            return []

        parts = {part: None for group in grouping.groups(len(links), together) for part in seen_parts(group)}
        for part in islice(parts, MOST_EVENTS):
            if not any(set(part) < set(other) for other in parts):
                order = sorted(
                    part, key=lambda n: (links[n][0].role != "Theme", links[n][0].role, links[n][0].words[0])
                )
                roles, chance = [links[n][0].role for n in order], math.prod(links[n][0].chance for n in order)
                at = [links[n][0].words[0] for n in order] or [head]
                modifiers = tuple(name for name, of in self.modifiers.items() if of[number, at].min() > LEAST_MODIFIER)
                for targets in product(*(links[n][1] for n in order)):
                    below = math.prod(target.chance for target in targets if isinstance(target, Event))
                    arguments = tuple(zip(roles, targets, strict=True))
                    yield Event(self.spans[number], arguments, self.beliefs[number] * chance * below, modifiers)


def _own_words(tags: np.ndarray, head: int) -> range:
    """The words around `head` that are tagged as this trigger."""
    first, stop = head, head + 1
    while first > 1 and tags[first] == TRI_I and tags[first - 1] in (TRI_B, TRI_I):
        first -= 1
    while stop < len(tags) - 1 and tags[stop] == TRI_I:
        stop += 1
    return range(first, stop)


@dataclass(frozen=True)
class Coverage:
    events: int
    across_sentences: int  # or built on an event that is
    not_expressed: int  # the others that the gold actions do not give back
    discontinuous: int  # spans
    passed_over: dict[str, int]  # lines, by their kind

    def __str__(self) -> str:
        lines = [
            f"of {self.events:,} events, {self.across_sentences:,} reach across sentences "
            f"and {self.not_expressed:,} more cannot be written as tags"
        ]
        if self.discontinuous:
            lines.append(f"{self.discontinuous:,} discontinuous spans are read with their gaps")
        if self.passed_over:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in self.passed_over.items())
            lines.append(f"lines that are not learned: {counts}")
        return "; ".join(lines)


def round_trip(documents: Sequence[Document], rows: Sequence[Annotated], schema: Schema) -> list[list[Event]]:
    """Each document's events, encoded as actions and decoded again."""
    events: list[list[Event]] = [[] for _ in documents]
    for row in rows:
        if triggers := triggers_of(upper_actions(row, schema), schema):
            tags = np.stack([lower_actions(row, trigger, schema) for trigger in triggers])
            events[row.document] += decode_actions(row.sentence, triggers, tags, schema)
    return events


def coverage(documents: Sequence[Document], rows: Sequence[Annotated], schema: Schema) -> Coverage:
    within: list[list[Event]] = [[] for _ in documents]
    for row in rows:
        within[row.document] += row.events
    parts = zip(documents, round_trip(documents, rows, schema), within, strict=True)
    counts = sum((Scorer(document).total(decoded, gold) for document, decoded, gold in parts), Counts())
    lines: Counter[str] = Counter()
    for document in documents:
        for letter in sorted(document.passed_over.keys() & _LINES):
            lines[_LINES[letter]] += document.passed_over[letter]
    events = sum(len(document.events or ()) for document in documents)
    gapped = sum(
        bool(span.offsets) for document in documents for span in (*(document.entities or ()), *document.others)
    )
    return Coverage(events, events - sum(map(len, within)), counts.gold - counts.gold_match, gapped, dict(lines))
