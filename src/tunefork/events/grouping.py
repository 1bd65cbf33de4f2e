"""Which arguments of a trigger share an event.

"A binds B and C" is two events of two Themes each, but the tags say only that A, B and C are Themes. A logistic
regression on the words around two arguments of one role says whether they go together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

EPOCHS, STEP, DECAY = 20, 0.1, 0.02


def cues(words: Sequence[str], head: int, kind: str, role: str, first: range, second: range) -> list[str]:
    """For two arguments in `role`, given by their words, of the trigger of type `kind` at the word `head`."""
    first, second = sorted((first, second), key=lambda words: words.start)
    sides = f"{kind} {role} {'<' if first.start < head else '>'}{'<' if second.start < head else '>'}"
    between = [word.lower() for word in words[first.stop : second.start]]
    found = [
        "",
        f"gap {min(len(between), 8).bit_length()}",
        f"trigger {words[head].lower()[:6]}",
        f"before {words[first.start - 1].lower()}",
        f"after {words[second.stop].lower()}",
        f"last {between[-1:]}",
        *(f"between {word}" for word in sorted(set(between)) if len(word) <= 4 and not word.isdigit()),
    ]
    return [f"{sides} {cue}" for cue in found]


def fit(pairs: Sequence[tuple[list[str], bool]]) -> dict[str, float]:
    """A weight for each cue, from pairs of arguments that did or did not share an event."""
    weights: dict[str, float] = defaultdict(float)
    order = np.random.default_rng(0)
    for epoch in range(EPOCHS):
        for number in order.permutation(len(pairs)):
            found, together = pairs[number]
            error = together - 0.5 * (1 + math.tanh(sum(weights[cue] for cue in found) / 2))
            for cue in found:
                weights[cue] += STEP * (1 - epoch / EPOCHS) * (error - DECAY * weights[cue])
    return {cue: round(weight, 3) for cue, weight in weights.items() if abs(weight) >= 0.01}


def groups(size: int, together: Callable[[int, int], bool]) -> Iterator[list[int]]:
    """The largest groups of `range(size)` in which every two go together (Bron-Kerbosch, with a pivot)."""
    friends: list[set[int]] = [set() for _ in range(size)]
    for first in range(size):
        for second in range(first):
            if together(second, first):
                friends[first].add(second)
                friends[second].add(first)

    def grow(group: list[int], free: set[int], done: set[int]) -> Iterator[list[int]]:
        if not free | done:
            yield sorted(group)
            return
        for member in sorted(free - friends[min(free | done)]):
            yield from grow([*group, member], free & friends[member], done & friends[member])
            free, done = free - {member}, done | {member}

    return grow([], set(range(size)), set())
