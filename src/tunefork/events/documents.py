"""A text and its annotations."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """An entity, a trigger or other text. Offsets count characters from 0; a discontinuous span covers its gaps."""

    type: str
    start: int
    end: int
    id: str = field(default="", compare=False)
    offsets: str = field(default="", compare=False)  # as they were written, if the span has gaps


@dataclass(frozen=True, eq=False)
class Event:
    trigger: Span  # its type is the event's
    arguments: tuple[tuple[str, "Span | Event"], ...]  # each with its role; a second Theme is Theme, not Theme2
    chance: float = 1.0  # as the model that found it sees it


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
