"""How a row that is longer than the model is divided."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple


class Window(NamedTuple):
    """Positions in the row's text, without its start and end tokens."""

    seen: range
    scored: range
    fresh: bool  # it is the first window of the row or of a part cut from it


@dataclass(frozen=True)
class Windows:
    size: int
    stride: int
    causal: bool
    cut_at: int | None = None  # first cut the row into the fewest equal parts of at most this length

    def over(self, length: int) -> Iterator[Window]:
        parts = -(-length // (self.cut_at or length)) if length else 0
        slide = self._looking_back if self.causal else self._centred
        for part in range(parts):
            yield from slide(-(-length * part // parts), -(-length * (part + 1) // parts))

    def within(self, stretches: Sequence[range]) -> list[Window]:
        """Those of a causal model over each stretch, which is never cut."""
        return [window for stretch in stretches for window in self._looking_back(stretch.start, stretch.stop)]

    def _starts(self, start: int, stop: int) -> range:
        return range(start, max(start, stop - self.size) + self.stride, self.stride)

    def _looking_back(self, start: int, stop: int) -> Iterator[Window]:
        """Each window scores the tokens that the one before did not reach."""
        done = start
        for first in self._starts(start, stop):
            end = min(first + self.size, stop)
            yield Window(range(first, end), range(done, end), first == start)
            done = end

    def _centred(self, start: int, stop: int) -> Iterator[Window]:
        """Every window is full, and each token is scored in the one whose middle it is nearest to."""
        firsts = (min(first, max(start, stop - self.size)) for first in self._starts(start, stop))
        done = start
        for first, following in pairwise(chain(firsts, [2 * stop])):
            end = min((first + following + self.size) // 2, stop)
            yield Window(range(first, min(first + self.size, stop)), range(done, end), first == start)
            done = end
