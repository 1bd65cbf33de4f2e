"""Which tokens of a row a masked model must predict, and what it sees in their place."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.options import OptionGroup


class Corruption(NamedTuple):
    """One copy of a row: the positions to predict, in order, and the ids that take the place of its own."""

    targets: list[int]
    changes: dict[int, int]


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
        picks, fates, draws = random.random((3, len(positions)))
        picked = picks < self.mask_rate
        targets, fates = np.asarray(positions, dtype=np.int64)[picked], fates[picked]
        drawn = replacements[(draws[picked] * len(replacements)).astype(np.int64)]
        shown, changed = np.where(fates < self.random_rate, drawn, mask), fates < 1 - self.keep_rate
        return Corruption(targets.tolist(), dict(zip(targets[changed].tolist(), shown[changed].tolist(), strict=True)))


def rest_of_each_word(positions: Sequence[int], mask: int, words: Sequence[int], most: int) -> Iterator[Corruption]:
    """PLL-word-l2r. `words` numbers the word at every position; no window sees more than `most` tokens of one."""
    for index, position in enumerate(positions):
        rest = takewhile(lambda later: words[later] == words[position], positions[index : index + most])  # noqa: B023
        yield Corruption([position], dict.fromkeys(rest, mask))


def spread_evenly(positions: Sequence[int], mask: int, passes: int) -> Iterator[Corruption]:
    """Pass `k` masks every `passes`-th token, from the `k`-th on."""
    for first in range(min(passes, len(positions))):
        targets = list(positions[first::passes])
        yield Corruption(targets, dict.fromkeys(targets, mask))
