"""The backward half of tracing: which leaves one backward pass reaches, and where its gradient breaks or dies."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from tunefork.diagnosis.gradients.leaves import (
    Cut,
    Escape,
    Leaf,
    Node,
    Origin,
    Trail,
    bits_of,
    children_of,
    marked_nodes,
    merged,
    node_of,
)
from tunefork.diagnosis.gradients.lineage import Label, Lineage
from tunefork.diagnosis.gradients.operations import is_broken, magnitude
from tunefork.diagnosis.gradients.sites import Site, here

_PRODUCTS = ("MulBackward", "DivBackward")
_LINEAR = ("AddBackward", "SubBackward", "NegBackward", *_PRODUCTS)


@dataclass
class Pass:
    """One call of `backward` or `autograd.grad`. It holds no tensor."""

    site: Site | None
    trail: Trail  # of the loss
    escapes: Sequence[Escape]  # until then, the latest last
    asked: int | None  # the leaves named in the call, if any were
    has_graph: bool
    is_leaf: bool  # the loss itself is one
    loss_is_zero: bool = False
    reached: int = 0
    raised: bool = False
    constants: list[Label] = field(default_factory=list)  # sums that add a term without a graph to the loss
    stale_copies: list[tuple[Label, int]] = field(default_factory=list)  # of leaves that have been stepped since


@dataclass
class _Drop:
    """A node that was given a gradient, and passed on zeros along some edge."""

    origin: Origin
    zeroed: int
    others: int  # the leaves behind its other edges


class Watch:
    def __init__(self, lineage: Lineage, losses: Sequence[Tensor], asked: int | None, accumulates: bool) -> None:
        self.lineage, self.leaves, self.accumulates = lineage, lineage.leaves, accumulates
        notes = [lineage.read(loss) for loss in losses]
        self.roots = [node for loss in losses if (node := node_of(loss)) is not None]
        for root in self.roots:
            self.leaves.below(root)  # so that every leaf is known
        has_graph = all(loss.requires_grad for loss in losses)
        trail, escapes = merged(note.trail for note in notes), list(lineage.escapes.values())
        self.result = Pass(here(), trail, escapes, asked, has_graph, is_leaf=has_graph and not self.roots)
        self.result.loss_is_zero = all(magnitude(loss) == 0 for loss in losses)
        self.spoiled = next((note.spoiled for note in notes if note.spoiled), None)
        self.sizes: dict[Leaf, float] = {}
        self.breaks: list[tuple[Origin, int]] = []
        self.drops: list[_Drop] = []

    @contextmanager
    def hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for leaf, tensor in self.leaves.living():
                if tensor.requires_grad:
                    leaf.trainable = True
                    hooks.callback(tensor.register_hook(functools.partial(self._arrives, leaf)).remove)
            for node, label in self._nodes():
                hooks.callback(node.register_hook(functools.partial(self._passes, node, label)).remove)
            self.result.constants = list(self._constant_terms())
            yield

    def conclude(self) -> None:
        """Write what the pass did on each leaf that it reached."""
        self.result.reached = bits_of(self.sizes)
        zero = bits_of(leaf for leaf, size in self.sizes.items() if size == 0)
        waking = bits_of(leaf for leaf, size in self.sizes.items() if zero and size and magnitude(leaf.tensor()) == 0)
        unknown = Origin("backward", self.result.site, "")
        for leaf, size in self.sizes.items():
            leaf.reached = True
            leaf.nonzero |= size != 0
            leaf.finite |= not is_broken(size)
            if self.accumulates:
                leaf.accumulated, leaf.fresh = True, size != 0
            if is_broken(size) and not leaf.broken_by:
                found = next((origin for origin, bits in self.breaks if bits & leaf.bit), unknown)
                leaf.broken_by = self._origin(*self.spoiled) if self.spoiled else found
            if size == 0:
                drop = next((drop for drop in self.drops if drop.zeroed & leaf.bit), _Drop(unknown, 0, 0))
                # A weight's gradient is zero when its input is, and then the cause lies with what made that input.
                cause = next((earlier for earlier in self.drops if earlier.zeroed & drop.others & zero), drop)
                leaf.zeroed_by, leaf.waits = cause.origin, bool(cause.others & waking)

    def _nodes(self) -> Iterator[tuple[Node, Label]]:
        start = Label("backward", self.result.site, None, self.lineage.step)
        for node, label in marked_nodes(self.roots, self.lineage.label, start):
            if children := children_of(node):
                yield node, label
            is_copy = node.name().startswith("ToCopyBackward") and hasattr(children[0], "variable")
            if is_copy and label.step < self.lineage.step:
                self.result.stale_copies.append((label, self.leaves.below(node)))

    def _constant_terms(self) -> Iterator[Label]:
        pending, seen = list(self.roots), set(self.roots)
        while pending:
            node = pending.pop()
            children = children_of(node)
            is_product = len(children) > 1 and node.name().startswith(_PRODUCTS)
            if node.name().startswith(_LINEAR) and not is_product:
                if (label := self.lineage.label(node)) and label.constant:
                    yield label
                pending += [child for child in children if child not in seen]
                seen.update(children)

    def _arrives(self, leaf: Leaf, gradient: Tensor | None) -> None:
        if gradient is not None:
            size = magnitude(gradient)
            earlier = self.sizes.get(leaf, 0.0)
            self.sizes[leaf] = earlier + (1.0 if size is None else size)

    def _passes(
        self, node: Node, label: Label, passed: Sequence[Tensor | None], given: Sequence[Tensor | None]
    ) -> None:
        edges = [
            (gradient, magnitude(gradient), self.leaves.below(child))
            for gradient, (child, _) in zip(passed, node.next_functions, strict=False)
            if child is not None
        ]
        withheld = broken = zeroed = others = 0
        for gradient, size, bits in edges:
            withheld |= bits if gradient is None else 0
            broken |= bits if is_broken(size) else 0
            zeroed |= bits if size == 0 else 0
            others |= bits if size else 0
        if withheld and isinstance(node, BackwardCFunction) and self.result.asked is None:
            cut = Cut("function", type(node).__name__.removesuffix("Backward"), label.site)
            self.result.trail = merged([self.result.trail, {cut: withheld}])
        if broken or zeroed:
            sizes = [magnitude(gradient) for gradient in given]
            if broken and not any(map(is_broken, sizes)):
                self.breaks.append((self._origin(label, "has a derivative that is not finite"), broken))
            if zeroed and any(sizes):
                self.drops.append(_Drop(self._origin(label), zeroed, others))

    def _origin(self, label: Label, how: str = "") -> Origin:
        return Origin(label.operation, label.site, self.lineage.modules.name(label.module), how)
