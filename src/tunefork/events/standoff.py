"""The lines of BioNLP's `.a1` and `.a2` files and of brat's `.ann` files."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from tunefork.events.documents import Document, Event, Span, inner_first, unnumbered
from tunefork.events.offsets import Parts, counting_for, fits, parts_of, spelled, within_lines
from tunefork.runtime.errors import TuneforkError

MOST_DEPTH = 50
_ALWAYS_REPEATED = ("Theme", "Site", "CSite")  # in BioNLP, Site2 is the site of Theme2, even where Theme has none

_SPAN = re.compile(r"(T\S*)\s+(\S+) (\d{1,12} \d{1,12}(?:;\d{1,12} \d{1,12})*)(?:\s(.*))?", re.ASCII)
_EVENT = re.compile(r"(E\S*)((?:\s+\S+:[^\s:]+)+)\s*")
_SHAPES = {
    "T": "A span is written as in 'T1<tab>Protein 0 4<tab>IL-2'.",
    "E": "An event is written as in 'E1<tab>Binding:T3 Theme:T1 Theme2:T2'.",
}


@dataclass
class Lines:
    """What the annotation files of one document say. Each entry comes with its place: 'a.a2, line 3'."""

    text: str
    spans: dict[str, Span] = field(default_factory=dict)
    given: list[Span] | None = None  # those of the `.a1` file
    events: dict[str, tuple[str, list[tuple[str, str]]]] = field(default_factory=dict)
    equivalents: list[tuple[str, list[str]]] = field(default_factory=list)
    modifiers: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))  # event, modifier: place
    passed_over: Counter[str] = field(default_factory=Counter)

    def read(self, file: str, content: str) -> None:
        lines = re.split(r"\r\n|\r|\n", content.removeprefix("\ufeff"))
        quotes = [(parts_of(span[3]), span[4] or "") for span in map(_SPAN.fullmatch, lines) if span]
        located = counting_for(self.text, quotes)
        for number, line in enumerate(lines, 1):
            if line.strip():
                self._read_line(line, f"{file}, line {number}", located)

    def event_types(self) -> set[str]:
        return {parts[0][0] for _, parts in self.events.values()}

    def document(self, name: str, *, annotated: bool, brat: bool, event_types: Collection[str]) -> Document:
        """brat keeps entities and triggers in one file. A span there is a trigger if its type is an event's."""
        for key, places in self.modifiers.items():
            if key not in self.events:
                problem = f"no event has the id {key!r} ({next(iter(places.values()))})"
                raise TuneforkError(problem, "Define it, or remove this line.")
        built: dict[str, tuple[Event, int]] = {}
        events = [self._event(key, built, ())[0] for key in self.events]
        entities = self.given
        if brat:
            triggers = {event.trigger.id for event in events}
            entities = [
                span for span in self.spans.values() if span.type not in event_types and span.id not in triggers
            ]
        known = {span.id for span in entities or ()}
        return Document(
            name,
            self.text,
            entities,
            events if annotated else None,
            [span for span in self.spans.values() if span.id not in known],
            [[self._span(key, place) for key in keys] for place, keys in self.equivalents],
            self.passed_over,
            brat,
        )

    def _read_line(self, line: str, place: str, located: Callable[[Parts], Parts]) -> None:
        letter, words = line[0], line.split()
        if letter in "AM" and len(words) == 3 and words[2].startswith("E"):
            self.modifiers[words[2]][words[1]] = place
        elif letter in "RAMN#" or (letter == "*" and (words[1:2] != ["Equiv"] or len(words) < 3)):
            self.passed_over[letter] += 1
        elif letter == "*":
            self.equivalents.append((place, words[2:]))
        elif words[0] in self.spans or words[0] in self.events:
            raise TuneforkError(f"the id {words[0]!r} is used twice ({place})", "Give each line its own id.")
        elif span := _SPAN.fullmatch(line):
            self.spans[span[1]] = self._checked(span[1], span[2], located(parts_of(span[3])), span[4] or "", place)
        elif _EVENT.fullmatch(line):
            self.events[words[0]] = place, [word.rpartition(":")[::2] for word in words[1:]]
        else:
            advice = _SHAPES.get(letter, "A standoff line starts with T, E, R, A, M, N, * or #.")
            raise TuneforkError(f"cannot read {line[:80]!r} ({place})", advice)

    def _checked(self, key: str, kind: str, parts: Parts, quoted: str, place: str) -> Span:
        offsets = spelled(parts)
        if not fits(self.text, parts, ""):
            raise TuneforkError(
                f"the offsets {offsets[:80]} are not a span of the text ({place})",
                f"The text has {len(self.text):,} characters. Offsets count from 0, and the end is excluded.",
            )
        if not fits(self.text, parts, quoted):
            found = " ".join(self.text[start:end] for start, end in parts)
            raise TuneforkError(
                f"the text at {offsets[:80]} is {found[:80]!r}, not {quoted[:80]!r} ({place})",
                "Offsets count the characters of the .txt file, and no way of counting its line ends makes them fit.",
                "Check that the text was not edited after it was annotated.",
            )
        return Span(kind, min(parts)[0], max(end for _, end in parts), key, offsets if len(parts) > 1 else "")

    def _span(self, key: str, place: str) -> Span:
        if key not in self.spans:
            advice = "Define it, or put the .a1 file that does beside this one."
            raise TuneforkError(f"no span has the id {key!r} ({place})", advice)
        return self.spans[key]

    def _event(self, key: str, built: dict[str, tuple[Event, int]], outer: tuple[str, ...]) -> tuple[Event, int]:
        """The event and its depth."""
        if key in built:
            return built[key]
        place, ((kind, trigger), *parts) = self.events[key]
        if key in outer:
            raise TuneforkError(f"the event {key!r} is an argument of itself ({place})", "Remove one of the links.")
        arguments: list[tuple[str, Span | Event]] = []
        depth, roles = 1, {role for role, _ in parts}
        for role, target in parts if len(outer) < MOST_DEPTH else ():
            inner, below = (
                self._event(target, built, (*outer, key)) if target in self.events else (self._span(target, place), 0)
            )
            arguments.append((_role(role, roles), inner))
            depth = max(depth, below + 1)
        if len(outer) + depth > MOST_DEPTH:
            raise TuneforkError(f"events are nested more than {MOST_DEPTH} deep ({place})", "Check their arguments.")
        span = self._span(trigger, place)
        modifiers = tuple(sorted(self.modifiers.get(key, ())))
        built[key] = Event(replace(span, type=kind), tuple(arguments), modifiers=modifiers), depth
        return built[key]


def _role(given: str, beside: Collection[str]) -> str:
    """Participant2 beside Participant repeats that role. Arg2 beside Arg1 is a role of its own."""
    stem = unnumbered(given)
    if stem in _ALWAYS_REPEATED:
        return stem
    return next(role for role in (stem, given[: len(stem) + 1], given) if role in beside)  # a second Arg1 is Arg12


def numbered(document: Document) -> dict[Span | Event, str]:
    """An id for every span and event. Given entities keep theirs."""
    entities, events = document.entities or [], inner_first(document.events or ())
    ids: dict[Span | Event, str] = {span: span.id for span in reversed(entities) if span.id}
    ids |= {event: f"E{number}" for number, event in enumerate(events, 1)}
    last = max((int(span.id[1:]) for span in entities if re.fullmatch(r"T[0-9]{1,18}", span.id)), default=0)
    used = [part for event in events for part in (event.trigger, *(target for _, target in event.arguments))]
    for part in (*entities, *used):
        if part not in ids:
            ids[part] = f"T{(last := last + 1)}"
    return ids


def written(document: Document) -> tuple[str, str]:
    """The content of the `.a1` and of the `.a2` file. One after the other, they are the `.ann` file."""
    ids = numbered(document)
    entities, events = spans_and_events(document, within_lines)
    modified = [(name, key) for event, key in ids.items() if isinstance(event, Event) for name in event.modifiers]
    return entities, events + "".join(f"M{n}\t{name} {key}\n" for n, (name, key) in enumerate(modified, 1))


def spans_and_events(document: Document, cut: Callable[[str, Parts], Parts]) -> tuple[str, str]:
    """The lines of the entities, and those of the other spans and the events. `cut` gives the parts of a span."""
    ids, entities, text = numbered(document), set(document.entities or ()), document.text

    def span_line(key: str, span: Span) -> str:
        parts = cut(text, parts_of(span.offsets) if span.offsets else [(span.start, span.end)])
        quoted = " ".join(text[start:end] for start, end in parts)
        return f"{key}\t{span.type} {spelled(parts)}\t{' '.join(quoted.splitlines())}\n"

    first = [span_line(span.id or ids[span], span) for span in document.entities or ()]
    second = [span_line(ids[span], span) for span in ids if isinstance(span, Span) and span not in entities]
    second += [_event_line(event, ids) for event in ids if isinstance(event, Event)]
    return "".join(first), "".join(second)


def _event_line(event: Event, ids: Mapping[Span | Event, str]) -> str:
    line, seen = f"{ids[event]}\t{event.trigger.type}:{ids[event.trigger]}", Counter[str]()
    for role, target in event.arguments:
        seen[role] += 1
        line += f" {role}{seen[role] if seen[role] > 1 else ''}:{ids[target]}"
    return line + "\n"
