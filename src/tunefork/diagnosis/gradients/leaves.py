"""The tensors that gradients can reach, what became of each, and how other values descend from them.

A set of leaves is an int, with one bit for each.
"""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from torch import Tensor, nn

from tunefork.diagnosis.gradients.sites import Site, Stack, here

Node = Any  # of the autograd graph
M = TypeVar("M")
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


@dataclass(frozen=True)
class Origin:
    """The operation that made a value or a gradient go wrong."""

    operation: str
    site: Site | None
    module: str
    how: str = ""


@dataclass(eq=False)
class Leaf:
    tensor: Callable[[], Tensor | None]  # a weak reference
    bit: int
    is_parameter: bool
    made: Site | None
    path: str = ""  # in its model
    attribute: str = ""  # like "Linear.weight", for a layer that is gone before it could be named
    model: int | None = None  # the id of the outermost module that holds it now
    unregistered: str = ""  # its layer's path, if only a plain list or dict of a model holds that
    training: bool = True  # that module's mode
    trainable: bool = False  # it required a gradient at some backward pass

    reached: bool = False  # by a gradient, ever
    accumulated: bool = False  # in its `grad`
    nonzero: bool = False
    finite: bool = False
    broken_by: Origin | None = None
    zeroed_by: Origin | None = None
    waits: bool = False  # its gradient was zero only because another parameter starts at zero

    fresh: bool = False  # it has had a gradient since its optimizer last stepped
    wiped_at: Site | None = None  # where a fresh gradient was first erased
    applied: bool = False  # an optimizer stepped while it had a gradient
    updated: bool = False  # it was changed in place after a gradient, by an optimizer or by hand
    set_at: Site | None = None  # where it was set from other leaves during training, as a moving average is
    read: bool = False  # code other than an optimizer looked at its `grad`

    @property
    def name(self) -> str:
        if self.path or self.attribute:
            return self.path or self.attribute
        assigned = re.match(r"([\w.]+)\s*=[^=]", self.made.code) if self.made else None
        return assigned[1] if assigned else f"the tensor from {self.made}" if self.made else "an unnamed tensor"


def node_of(tensor: Tensor) -> Node:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view from a no_grad block whose base has changed since
        return None


def children_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def marked_nodes(roots: Sequence[Node], mark_of: Callable[[Node], M | None], unmarked: M) -> Iterator[tuple[Node, M]]:
    """The graph below `roots`. An operation marks only its last node, so those before it take that one's mark."""
    pending, seen = [(root, unmarked) for root in roots], set(roots)
    while pending:
        node, inherited = pending.pop()
        yield node, (mark := mark_of(node) or inherited)
        pending += [(child, mark) for child in children_of(node) if child not in seen]
        seen.update(children_of(node))


def is_leaf(tensor: Tensor) -> bool:
    """A view made under `no_grad` claims to require a gradient, but can get none."""
    if not tensor.requires_grad or node_of(tensor) is not None:
        return False
    return tensor._base is None or not tensor._base.requires_grad


def bits_of(leaves: Iterable[Leaf]) -> int:
    return sum(leaf.bit for leaf in leaves)


class Leaves:
    """Which leaves a value descends from is read off autograd's own graph, and so cannot differ from it."""

    def __init__(self) -> None:
        self.all: list[Leaf] = []
        self.alive: dict[int, Leaf] = {}  # by the tensor's id
        self._key = object()  # in the metadata of nodes

    def of(self, tensor: Tensor) -> Leaf:
        key, alive = id(tensor), self.alive
        if key not in alive:
            reference = weakref.ref(tensor, lambda _: alive.pop(key, None))
            alive[key] = Leaf(reference, 1 << len(self.all), isinstance(tensor, nn.Parameter), here())
            self.all.append(alive[key])
        return alive[key]

    def living(self) -> list[tuple[Leaf, Tensor]]:
        return [(leaf, tensor) for leaf in list(self.alive.values()) if (tensor := leaf.tensor()) is not None]

    def among(self, bits: int) -> list[Leaf]:
        return [leaf for leaf, bit in zip(self.all, reversed(f"{bits:b}"), strict=False) if bit == "1"]

    def under(self, tensor: Tensor) -> int:
        """The leaves that a gradient from this tensor would reach."""
        if not tensor.requires_grad:
            return 0
        return self.of(tensor).bit if is_leaf(tensor) else self.below(node_of(tensor))

    def below(self, top: Node) -> int:
        if top is None:
            return 0
        pending = [top]  # a graph can be deeper than Python's stack
        while pending:
            node = pending[-1]
            if self._key in node.metadata:
                pending.pop()
                continue
            children = children_of(node)
            if unknown := [child for child in children if self._key not in child.metadata]:
                pending += unknown
                continue
            bits = self.of(node.variable).bit if hasattr(node, "variable") else 0
            for child in children:
                bits |= child.metadata[self._key]
            node.metadata[self._key] = bits
        return top.metadata[self._key]

    def add_below(self, node: Node, bits: int) -> None:
        """For leaves that a node reaches without an edge, as a reentrant checkpoint does."""
        node.metadata[self._key] = self.below(node) | bits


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
