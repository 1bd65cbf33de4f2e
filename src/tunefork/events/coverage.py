"""How many of a corpus's events the actions can express."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.events.actions import Annotated, lower_actions, triggers_of, upper_actions
from tunefork.events.decoding import decode_actions
from tunefork.events.documents import Document, Event
from tunefork.events.schema import Schema
from tunefork.events.scoring import Counts, Scorer

_LINES = {"R": "relation", "*": "relation", "A": "attribute", "M": "attribute", "N": "normalisation"}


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
