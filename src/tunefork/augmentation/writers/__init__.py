"""What writes the new rows. A writer hides its prompts, tokens and tuning: real rows go in, and texts come out."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tunefork.data.examples import Example


class Draft(NamedTuple):
    text: str
    complete: bool  # whether the writer got to the end of the row, and began no other


class Writer(Protocol):
    @property
    def batch_size(self) -> int:
        """The most drafts that one call of `write` should ask for."""

    def length(self, source: Example) -> int:
        """The length of the prompt for `source`, in any unit. Prompts of like length are written together."""

    def write(self, sources: Sequence[Example], count: int, seeds: Sequence[Sequence[int]]) -> list[list[Draft]]:
        """Return `count` drafts for each source row. They depend on its seed, and not on the other rows."""

    def surprise(self, texts: Sequence[str]) -> list[float]:
        """How unlikely each text is as language. Of the drafts that pass, selection prefers the likelier."""
