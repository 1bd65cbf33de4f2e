"""From gold events to the actions that would give them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tunefork.events import grouping
from tunefork.events.documents import MOST_WORDS, Document, Event, Sentence, Span, inner_first, span_of, split
from tunefork.events.schema import ENTITY, EVENT, NA_L, NA_R, O_ENTITY_B, O_TRI_B, TEXT, TRI_B, TRIGGER, Schema


class Trigger(NamedTuple):
    """What the upper policy picks. The lower policy's tags may widen it to more words."""

    word: int
    type: str


@dataclass(frozen=True)
class Annotated:
    sentence: Sentence
    document: int
    events: list[Event] = field(default_factory=list)  # those that lie wholly in the sentence
    triggers: dict[Trigger, list[Event]] = field(default_factory=dict)

    def labels(self) -> dict[int, list[str]]:
        """The types that each word triggers. In "overexpression" the regulation comes before what it regulates."""
        found: dict[int, list[str]] = defaultdict(list)
        for word, kind in sorted(self.triggers, key=lambda trigger: (not self._nests_in_place(trigger), trigger)):
            found[word].append(kind)
        return found

    def _nests_in_place(self, trigger: Trigger) -> bool:
        targets = [target for event in self.triggers[trigger] for _, target in event.arguments]
        return any(isinstance(inner, Event) and trigger.word in self.sentence.cover(inner.trigger) for inner in targets)


def annotate(documents: Sequence[Document], most_words: int = MOST_WORDS) -> list[Annotated]:
    """Each sentence with its events. A trigger of several words is picked at the one that is most often a trigger."""
    alone = Counter(
        (event.trigger.type, document.text[event.trigger.start : event.trigger.end].lower()[:5])
        for document in documents
        for event in document.events or ()
        if document.text[event.trigger.start : event.trigger.end].isalpha()
    )
    annotated = []
    for number, document in enumerate(documents):
        rows = [Annotated(sentence, number) for sentence in split(document, most_words)]
        starts = [row.sentence.starts[0] for row in rows]
        placed: set[Event] = set()
        for event in inner_first(document.events or ()) if rows else ():
            row = rows[max(0, bisect_right(starts, event.trigger.start) - 1)]
            parts = [event, *(target for _, target in event.arguments)]
            is_inside = all(row.sentence.cover(span_of(part)) for part in parts)
            if is_inside and all(part in placed for part in parts[1:] if isinstance(part, Event)):
                placed.add(event)
                row.events.append(event)
                row.triggers.setdefault(_picked(row.sentence, event.trigger, alone), []).append(event)
        annotated += rows
    return annotated


def _picked(sentence: Sentence, span: Span, alone: Mapping[tuple[str, str], int]) -> Trigger:
    words = sentence.words
    head = max(sentence.cover(span), key=lambda at: (alone.get((span.type, words[at].lower()[:5]), 0), len(words[at])))
    return Trigger(head, span.type)


def learn_schema(rows: Sequence[Annotated]) -> Schema:
    takes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    texts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    shapes: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows:
        for event in row.events:
            kind = event.trigger.type
            shapes[kind].add(tuple(sorted(role for role, _ in event.arguments)))
            for role, target in event.arguments:
                if isinstance(target, Span) and target not in row.sentence.entities:
                    texts[kind][role][target.type] += 1
                else:
                    takes[kind][role].add(target.type if isinstance(target, Span) else EVENT)
    repeated = {(kind, role) for kind in shapes for shape in shapes[kind] for role in shape if shape.count(role) > 1}
    return Schema(
        entity_types=sorted({span.type for row in rows for span in row.sentence.entities}),
        labels=[[], *map(list, sorted({tuple(label) for row in rows for label in row.labels().values()}))],
        roles=sorted({role for seen in shapes.values() for shape in seen for role in shape}),
        takes={kind: {role: sorted(types) for role, types in takes[kind].items()} for kind in shapes},
        text_types={kind: {role: types.most_common(1)[0][0] for role, types in texts[kind].items()} for kind in shapes},
        shapes={kind: sorted(map(list, seen)) for kind, seen in shapes.items()},
        trimmed=_trimmed(rows),
        together=grouping.fit([pair for row in rows for pair in _pairs(row, repeated)]),
    )


def _trimmed(rows: Sequence[Annotated]) -> dict[str, list[int]]:
    """The words of which only a part is the trigger, most of the time: "angiogenic" in "antiangiogenic"."""
    seen: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for row in rows:
        for span in dict.fromkeys(event.trigger for event in row.events):
            whole = row.sentence.span(span.type, row.sentence.cover(span))
            word = row.sentence.text[whole.start : whole.end].lower()
            seen[f"{span.type} {word}"][max(0, span.start - whole.start), max(0, whole.end - span.end)] += 1
    return {word: list(cut) for word, cuts in seen.items() for cut, _ in cuts.most_common(1) if any(cut)}


def _pairs(row: Annotated, repeated: set[tuple[str, str]]) -> Iterator[tuple[list[str], bool]]:
    """Every two arguments of a trigger in a role that an event may repeat, and whether one event has both."""
    for (head, kind), events in row.triggers.items():
        held = [[(role, row.sentence.cover(span_of(target))) for role, target in event.arguments] for event in events]
        for first, second in combinations(dict.fromkeys(argument for group in held for argument in group), 2):
            if first[0] == second[0] and (kind, first[0]) in repeated:
                cues = grouping.cues(row.sentence.words, head, kind, first[0], first[1], second[1])
                yield cues, any(first in group and second in group for group in held)


def upper_actions(row: Annotated, schema: Schema) -> np.ndarray:
    """[words]: a place in `schema.labels`."""
    actions = np.zeros(len(row.sentence), dtype=np.int64)
    for word, label in row.labels().items():
        actions[word] = next((schema.labels.index(known) for known in (label, label[-1:]) if known in schema.labels), 0)
    return actions


def lower_actions(row: Annotated, trigger: Trigger, schema: Schema) -> np.ndarray:
    """[words]: the tags for `trigger`. One that is not gold has no arguments."""
    sentence, events = row.sentence, row.triggers.get(trigger, [])
    tags = np.zeros(len(sentence), dtype=np.int64)
    tags[0], tags[-1] = NA_L, NA_R

    def paint(words: range, begin: int) -> None:
        tags[words.start], tags[words.start + 1 : words.stop] = begin, begin + 1

    for span in reversed(sentence.entities):  # an outer entity comes first, and so is painted last
        paint(sentence.cover(span), O_ENTITY_B)
    for event in row.events:
        paint(sentence.cover(event.trigger), O_TRI_B)
    paint(sentence.cover(events[0].trigger) if events else range(trigger.word, trigger.word + 1), TRI_B)
    arguments = [
        (TRIGGER if isinstance(target, Event) else ENTITY if target in sentence.entities else TEXT, role, target)
        for event in events
        for role, target in event.arguments
        if role in schema.roles
    ]
    for kind, role, target in sorted(arguments, key=lambda argument: (-argument[0], argument[1])):
        paint(sentence.cover(span_of(target)), schema.tags.begin(role, kind))
    return tags


def modifier_targets(row: Annotated, trigger: Trigger, modifiers: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the share [words, modifiers] of the trigger's events at it that are modified, and a weight.

    An event is at its trigger and at its arguments. The arguments decide, so that "A but not B binds" can negate
    one of two events.
    """
    modified, seen = np.zeros((len(row.sentence), len(modifiers)), np.float32), np.zeros(len(row.sentence), np.float32)
    for event in row.triggers.get(trigger, ()):
        words = [trigger.word, *(word for _, to in event.arguments for word in row.sentence.cover(span_of(to)))]
        modified[words] += [name in event.modifiers for name in modifiers]
        seen[words] += 1
    return modified / seen.clip(min=1)[:, None], seen / max(1, seen.sum())


def likely_triggers(chances: np.ndarray, schema: Schema, least: float, most: int) -> dict[Trigger, float]:
    """The triggers at the `most` likeliest words that reach `least`, with their chances. `chances`: [words, labels]."""
    labels, beliefs = chances[:, 1:].argmax(1) + 1, chances[:, 1:].max(1)
    beliefs[[0, -1]] = 0
    likeliest = sorted(np.argsort(-beliefs, kind="stable")[:most].tolist())
    return {
        Trigger(word, kind): float(beliefs[word])
        for word in likeliest
        if beliefs[word] >= least
        for kind in schema.labels[labels[word]]
    }


def triggers_of(actions: np.ndarray, schema: Schema) -> list[Trigger]:
    """What the upper policy's actions pick. The start and end tokens trigger nothing."""
    words = np.flatnonzero(actions[1:-1]) + 1
    return [Trigger(int(word), kind) for word in words for kind in schema.labels[actions[word]]]
