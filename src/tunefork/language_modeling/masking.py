"""Which tokens of a row a masked model must predict, and what it sees in their place."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.options import OptionGroup

_DRAWS_AT_ONCE = 65_536


class Corruption(NamedTuple):
    """One copy of a row: the positions to predict, and those at which other ids are shown. Both are in order."""

    targets: Sequence[int]
    changed: Sequence[int]
    shown: Sequence[int] | int  # an id for each changed position, or one for all

    def applied(self, ids: Sequence[int], seen: range) -> list[int]:
        """What the model sees of the positions `seen`."""
        own = list(ids[seen.start : seen.stop])
        for index in range(bisect_left(self.changed, seen.start), bisect_left(self.changed, seen.stop)):
            own[self.changed[index] - seen.start] = self.shown if isinstance(self.shown, int) else self.shown[index]
        return own


UNCHANGED = Corruption((), (), ())


class Masking(OptionGroup):
    """The training objective. Each token is picked at `mask_rate`; the other two rates are shares of those picked."""

    mask_rate: float = 0.15
    random_rate: float = 0.1
    keep_rate: float = 0.1

    def __post_init__(self) -> None:
        if self.random_rate + self.keep_rate > 1:
            raise TuneforkError(
                f"--random-rate and --keep-rate add up to {self.random_rate + self.keep_rate:g}",
                "They are shares of the picked tokens, so their sum must be at most 1.",
            )

    def corrupt(
        self, positions: Sequence[int], mask: int, replacements: np.ndarray, random: np.random.Generator
    ) -> Corruption:
        """Pick among `positions`, perhaps none. Random tokens are drawn from the ids in `replacements`."""
        blocks = [positions[start : start + _DRAWS_AT_ONCE] for start in range(0, len(positions), _DRAWS_AT_ONCE)]
        picks = [random.random(len(block)) < self.mask_rate for block in blocks]
        fates = [random.random(len(picked))[picked] for picked in picks]
        targets, changed, shown = array("i"), array("i"), array("i")
        for block, picked, fate in zip(blocks, picks, fates, strict=True):
            at, changes = np.asarray(block)[picked], fate < 1 - self.keep_rate
            drawn = replacements[(random.random(len(block))[picked] * len(replacements)).astype(np.int64)]
            targets.extend(at.tolist())
            changed.extend(at[changes].tolist())
            shown.extend(np.where(fate < self.random_rate, drawn, mask)[changes].tolist())
        return Corruption(targets, changed, shown)


def rest_of_each_word(positions: Sequence[int], mask: int, words: Sequence[int], most: int) -> Iterator[Corruption]:
    """PLL-word-l2r. `words` numbers the word at every position; no window sees more than `most` tokens of one."""
    for index, position in enumerate(positions):
        rest = takewhile(lambda later: words[later] == words[position], positions[index : index + most])  # noqa: B023
        yield Corruption([position], list(rest), mask)


def spread_evenly(positions: Sequence[int], mask: int, passes: int) -> Iterator[Corruption]:
    """Pass `k` masks every `passes`-th token, from the `k`-th on."""
    for first in range(min(passes, len(positions))):
        targets = positions[first::passes]
        yield Corruption(targets, targets, mask)
