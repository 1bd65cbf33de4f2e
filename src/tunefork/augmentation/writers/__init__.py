"""What writes the new rows. A writer hides its prompts, tokens and tuning: real rows go in, and texts come out."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from tunefork.data.examples import Example


class Request(NamedTuple):
    label: str
    shown: tuple[Example, ...]  # the source row comes last. Some may be of other labels, where this one has too few.
    drafts: int  # how many
    seed: tuple[int, ...]

    @property
    def first(self) -> str | None:
        """Where rows are pairs, the source row's first text. The drafts are second texts for it."""
        return self.shown[-1].first if self.shown else None


class Draft(NamedTuple):
    text: str
    fault: str | None = None  # one that only the writer can see: "unfinished", or "echo" of its prompt
    likelihood: float = 0.0  # the mean log-probability of its tokens, from a writer that can tell


class Reply(NamedTuple):
    request: Request
    drafts: list[Draft]


class Writer(Protocol):
    @property
    def shown(self) -> int:
        """The most rows that a request should show."""

    @property
    def most_drafts(self) -> int:
        """The most drafts that a request should ask for."""

    def write(self, requests: Sequence[Request], keep: Callable[[Sequence[Reply]], None]) -> Iterator[list[Reply]]:
        """Yield a reply to each request, some at a time and in any order. `keep` gets each as soon as it exists."""

    def perplexity(self, texts: Sequence[str]) -> float | None:
        """Under the model as it was given, if the writer can tell."""
