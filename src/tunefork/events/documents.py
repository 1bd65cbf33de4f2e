"""A text with its annotations, and the same as sentences of words, which keep their offsets."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

MOST_WORDS = 160

# Hyphens and slashes end a word, since triggers and entities are often parts: "IL-2-induced". Han has no spaces.
_WORD = re.compile(r"[^\W_\u3400-\u9fff]+|[^\s\ufeff]")
_ABBREVIATIONS = frozenset(["al", "approx", "ca", "cf", "dr", "eq", "fig", "figs", "no", "ref", "refs", "st", "vs"])


@dataclass(frozen=True)
class Span:
    """An entity, a trigger or other text. Offsets count characters from 0; a discontinuous span covers its gaps."""

    type: str
    start: int
    end: int
    id: str = field(default="", compare=False)
    offsets: str = field(default="", compare=False)  # as in '0 2;24 25', if the span has gaps


@dataclass(frozen=True, eq=False)
class Event:
    trigger: Span  # its type is the event's
    arguments: tuple[tuple[str, "Span | Event"], ...]  # each with its role; a second Theme is Theme, not Theme2
    chance: float = 1.0  # as the model that found it sees it
    modifiers: tuple[str, ...] = ()  # such as Negation and Speculation


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    entities: list[Span] | None = None  # None for raw text
    events: list[Event] | None = None  # None where no file holds any
    others: list[Span] = field(default_factory=list)  # every other span: triggers, and text such as a site
    equivalents: list[list[Span]] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)  # lines that nothing here uses, by their letter
    brat: bool = False


def inner_first(events: Iterable[Event]) -> list[Event]:
    """The events and those nested in them, once each, every event after its arguments."""
    found: dict[Event, None] = {}

    def visit(event: Event) -> None:
        if event not in found:
            for _, target in event.arguments:
                if isinstance(target, Event):
                    visit(target)
            found[event] = None

    for event in events:
        visit(event)
    return list(found)


def span_of(target: Span | Event) -> Span:
    return target.trigger if isinstance(target, Event) else target


def unnumbered(role: str) -> str:
    return role.rstrip("0123456789") or role


@dataclass(frozen=True)
class Sentence:
    """The first and the last of `words` are empty: they stand for the start and end tokens."""

    text: str  # the whole document's
    starts: list[int]
    ends: list[int]
    entities: list[Span]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]

    def cover(self, span: Span) -> range:
        """The words that the span touches; none if it does not lie in this sentence."""
        if self.ends[-1] < span.end and self.text[self.ends[-1] : span.end].strip():
            return range(0)
        if span.start < self.starts[0] and self.text[span.start : self.starts[0]].strip():
            return range(0)
        last = len(self) - 1
        return range(bisect_right(self.ends, span.start, 1, last), bisect_left(self.starts, span.end, 1, last))

    def span(self, kind: str, words: range) -> Span:
        return Span(kind, self.starts[words[0]], self.ends[words[-1]])


def split(document: Document, most_words: int = MOST_WORDS) -> list[Sentence]:
    """Words end where entities do. No sentence ends inside an entity, unless that alone is over `most_words`."""
    text, entities = document.text, sorted(document.entities or (), key=lambda span: (span.start, -span.end))
    edges = sorted({edge for span in entities for edge in (span.start, span.end)})
    words = [
        part
        for start, end in (match.span() for match in _WORD.finditer(text))
        for part in pairwise([start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end])
    ]
    starts, ends = [start for start, _ in words], [end for _, end in words]
    covered = [range(bisect_right(ends, span.start), bisect_left(starts, span.end)) for span in entities]
    firsts = [cover.start for cover in covered]
    inside = {word for cover in covered for word in cover[1:]}
    sentences = []
    for first, stop in _bounds(text, words, inside, set(firsts), most_words):
        within = range(bisect_left(firsts, first), bisect_left(firsts, stop))
        sentences.append(
            Sentence(
                text,
                [starts[first], *starts[first:stop], ends[stop - 1]],
                [starts[first], *ends[first:stop], ends[stop - 1]],
                [entities[number] for number in within if covered[number] and covered[number].stop <= stop],
            )
        )
    return sentences


def _bounds(
    text: str, words: list[tuple[int, int]], inside: set[int], names: set[int], most_words: int
) -> Iterator[tuple[int, int]]:
    first = 0
    for word in range(1, len(words)):
        if word not in inside and _begins_sentence(text, words, word, is_name=word in names):
            yield first, word
            first = word
        elif word - first >= most_words:
            cut = next((place for place in range(word, first, -1) if place not in inside), word)
            yield first, cut
            first = cut
    if words:
        yield first, len(words)


def _begins_sentence(text: str, words: list[tuple[int, int]], word: int, *, is_name: bool) -> bool:
    gap, previous = text[words[word - 1][1] : words[word][0]], text[slice(*words[word - 1])]
    if previous in "。！？" or gap.count("\n") > 1:
        return True
    if not gap or ("\n" not in gap and previous not in ".!?"):
        return False
    start = words[word][0]
    opening = text[start : start + 40].split()[0]
    if "\n" in gap:  # a heading ends here, but a wrapped line does not
        return previous in ".!?" or (opening.istitle() and opening.isalpha() and previous != ",")
    before = text[slice(*words[word - 2])].lower() if word > 1 else ""
    if before in _ABBREVIATIONS or text[max(0, words[word - 1][1] - 4) : words[word - 1][1]] in ("e.g.", "i.e."):
        return False
    return is_name or any(letter.isupper() or letter.isdigit() for letter in opening)
