"""How a value descends from leaves other than through the graph."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tunefork.diagnosis.gradients.sites import Site, Stack

Kind = Literal[  # where one leaf was cut off in several ways, the earlier is the likelier to be the mistake
    "generate",
    "escape",
    "copy",
    "checkpoint",
    "function",
    "detach",
    "sample",
    "choice",
    "cast",
    "no_grad",
    "comparison",
    "other",
]


class Cut(NamedTuple):
    """A place where values left the graph."""

    kind: Kind
    operation: str
    site: Site | None
    switched_off_at: Site | None = None  # for no_grad
    then: "Cut | None" = None  # a later draw or choice, which would cut the value even without this cut
    provisional: bool = False  # inside an autograd.Function, which may yet put its result back in the graph
    rescores: bool = False  # the leaves that it cuts off were scoring their own samples, as in a policy gradient

    @property
    def draws(self) -> bool:
        return self.kind in ("generate", "sample")


class Entry(NamedTuple):
    """A place where Python or NumPy values became a tensor."""

    stack: Stack


Trail = Mapping[Cut | Entry, int]
"""For a cut, the leaves that it cut off. For an entry, the escapes that came before it. Trails are never changed."""

NO_TRAIL: Trail = {}


class Escape(NamedTuple):
    """A place where a tensor's values went to Python, NumPy or text."""

    bit: int
    stack: Stack
    operation: str
    trail: Trail


def merged(trails: Iterable[Trail]) -> Trail:
    result = NO_TRAIL
    for trail in trails:
        if not result:
            result = trail
        elif trail and trail is not result:
            result = {**result, **{step: bits | result.get(step, 0) for step, bits in trail.items()}}
    return result


def with_cut(trail: Trail, cut: Cut, live: int) -> Trail:
    """The trail of a value that `cut` parts from the leaves `live`.

    Those were still connected until now, so any earlier cut of them (a detached maximum, say) was harmless.
    """
    kept = {step: bits if isinstance(step, Entry) else bits & ~live for step, bits in trail.items()}
    if not cut.draws and any(isinstance(step, Cut) and step.draws and bits & live for step, bits in trail.items()):
        cut = cut._replace(rescores=cut.kind in ("escape", "copy", "detach", "no_grad"))
    kept[cut] = kept.get(cut, 0) | live
    return {step: bits for step, bits in kept.items() if bits}


def followed_by(trail: Trail, later: Cut) -> Trail:
    return merged(
        {step._replace(then=later) if isinstance(step, Cut) and not step.then else step: bits}
        for step, bits in trail.items()
    )
