"""A page that draws each sentence's entities and triggers, and an arc from each trigger to each of its arguments."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from tunefork.events.actions import Annotated, annotate
from tunefork.events.documents import Document, Event, Span, span_of
from tunefork.events.standoff import numbered
from tunefork.report.page import write_page

MOST_SENTENCES = 2000
LETTER, LABEL_LETTER, LEVEL = 7.8, 5.9, 17  # in pixels: a letter of the text, one of a label, one arc over another
LONGEST_GAP = 30  # letters between two boxes; the sentence stands in full above its drawing


@dataclass
class Piece:
    """A stretch of a sentence: spans that overlap, or the plain text between such."""

    start: int
    end: int
    text: str = ""
    spans: list[Span] = field(default_factory=list)
    is_trigger: bool = False
    modifiers: list[str] = field(default_factory=list)  # of the events that it triggers
    x: float = 0
    width: float = 0
    text_width: float = 0


@dataclass(frozen=True)
class Arc:
    role: str
    source: float
    target: float
    level: int


def write_events_page(path: Path, documents: Sequence[Document]) -> None:
    sentences = (sentence for document in documents for sentence in _sentences(document))
    shown = list(islice(sentences, MOST_SENTENCES + 1))
    write_page(
        path,
        "events.html",
        documents=len(documents),
        events=sum(len(document.events or ()) for document in documents),
        sentences=shown[:MOST_SENTENCES],
        is_cut=len(shown) > MOST_SENTENCES,
        level=LEVEL,
    )


def _sentences(document: Document) -> Iterator[dict[str, Any]]:
    ids = numbered(document)

    def named(target: Span | Event) -> str:
        return ids[target] if isinstance(target, Event) else document.text[target.start : target.end]

    for row in annotate([document]):
        used = [span_of(part) for event in row.events for part in (event, *(target for _, target in event.arguments))]
        yield {
            "document": document.name,
            "pieces": _pieces(row, [*row.sentence.entities, *used]),
            "drawing": _drawing(_pieces(row, used), row.events) if row.events else None,
            "events": [
                (ids[event], event, [(role, named(target)) for role, target in event.arguments]) for event in row.events
            ],
        }


def _pieces(row: Annotated, spans: Sequence[Span]) -> list[Piece]:
    """Plain text and boxes in turn, starting and ending with plain text, which may be empty."""
    triggers = {event.trigger for event in row.events}
    pieces = [Piece(row.sentence.starts[0], row.sentence.starts[0])]
    for span in sorted(dict.fromkeys(spans), key=lambda span: span.start):
        if len(pieces) == 1 or span.start >= pieces[-1].end:
            if len(pieces) > 1:
                pieces.append(Piece(pieces[-1].end, 0))
            pieces[-1].end = span.start
            pieces.append(Piece(span.start, span.end))
        box = pieces[-1]
        box.spans.append(span)
        box.end, box.is_trigger = max(box.end, span.end), box.is_trigger or span in triggers
    pieces.append(Piece(pieces[-1].end, row.sentence.ends[-1]))
    for piece in pieces:
        piece.text = row.sentence.text[piece.start : piece.end]
        events = [event for event in row.events if event.trigger in piece.spans]
        counts = Counter(name for event in events for name in event.modifiers)
        piece.modifiers = [
            name if count == len(events) else f"{name}, {count} of {len(events)}" for name, count in counts.items()
        ]
    return pieces


def _drawing(pieces: list[Piece], events: Sequence[Event]) -> dict[str, Any]:
    pieces, x = pieces[1:-1], 2.0
    for piece in pieces:
        piece.text = " ".join(piece.text.split())
        if not piece.spans and len(piece.text) > LONGEST_GAP:
            start, end = piece.text[:13].rpartition(" ")[0], piece.text[-13:].partition(" ")[2]
            piece.text = f"{start} … {end}".strip()
        piece.text_width = LETTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in piece.text)
        labels = [*(span.type for span in piece.spans), *piece.modifiers]
        piece.x, piece.width = x, 12 + max([piece.text_width, *(LABEL_LETTER * len(label) for label in labels)])
        x += piece.width
    arcs = _arcs(pieces, events)
    above = 1 + max((arc.level for arc in arcs), default=-1)
    below = max(len(piece.spans) + len(piece.modifiers) for piece in pieces)
    return {"pieces": pieces, "arcs": arcs, "width": x + 2, "top": 10 + LEVEL * above, "bottom": 28 + 13 * below}


def _arcs(pieces: Sequence[Piece], events: Sequence[Event]) -> list[Arc]:
    """Short arcs lie low, and the ends on one box are spread along it so that nested arcs do not cross."""
    box = {span: number for number, piece in enumerate(pieces) for span in piece.spans}
    links = {(box[event.trigger], box[span_of(to)], role): None for event in events for role, to in event.arguments}
    ends: dict[int, list[tuple[bool, int, int, int]]] = defaultdict(list)
    for number, (source, target, _) in enumerate(links):
        ends[source].append((target > source, -target, number, 0))
        ends[target].append((source >= target, -source, number, 1))
    places = {
        (number, end): pieces[at].x + pieces[at].width * (order + 0.5) / len(found)
        for at, found in ends.items()
        for order, (*_, number, end) in enumerate(sorted(found))
    }
    arcs: list[Arc] = []
    taken: list[tuple[float, float, int]] = []
    drawn = [(role, places[number, 0], places[number, 1]) for number, (*_, role) in enumerate(links)]
    for role, start, end in sorted(drawn, key=lambda arc: abs(arc[1] - arc[2])):
        middle, reach = (start + end) / 2, max(abs(start - end), LABEL_LETTER * len(role)) / 2
        level = 1 + max(
            (level for left, right, level in taken if left < middle + reach and middle - reach < right), default=-1
        )
        taken.append((middle - reach, middle + reach, level))
        arcs.append(Arc(role, start, end, level))
    return arcs
