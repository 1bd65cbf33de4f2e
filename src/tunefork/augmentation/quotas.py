"""How many new rows each real row is to prompt."""

import random
from collections.abc import Sequence
from itertools import cycle, islice

from tunefork.data.examples import Example, by_label
from tunefork.runtime.errors import TuneforkError


def quotas(examples: Sequence[Example], per_row: int, balance: bool, seed: int) -> dict[int, int]:
    """By row number. With `balance`, real and new rows come to `per_row` times the commonest label's, in each label."""
    if not balance:
        return {example.number: per_row for example in examples}
    groups, chance = by_label(examples).values(), random.Random(seed)
    wanted: dict[int, int] = {}
    total = per_row * max(map(len, groups))
    for group in groups:
        each, rest = divmod(total - len(group), len(group))
        wanted |= {one.number: each + (place < rest) for place, one in enumerate(chance.sample(group, len(group)))}
    if not any(wanted.values()):
        problem = f"--balance has nothing to fill: every label already has {total:,} rows"
        raise TuneforkError(problem, "Leave it out, or add --per-row 2 to double every label.")
    return wanted


def evenly(examples: Sequence[Example]) -> list[Example]:
    """The rows of each label, repeated until it has as many as the commonest."""
    groups = by_label(examples).values()
    return [example for group in groups for example in islice(cycle(group), max(map(len, groups)))]
