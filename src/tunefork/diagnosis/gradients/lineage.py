"""The forward half of tracing: each operation hands the trails of its inputs on to its results."""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tunefork.diagnosis.gradients import operations, sites
from tunefork.diagnosis.gradients.leaves import (
    NO_TRAIL,
    Cut,
    Entry,
    Escape,
    Kind,
    Leaf,
    Leaves,
    Node,
    Trail,
    followed_by,
    is_leaf,
    merged,
    node_of,
    with_cut,
)
from tunefork.diagnosis.gradients.modules import ModuleRef, Modules
from tunefork.diagnosis.gradients.operations import Overwrites, is_broken, magnitude, tensors_in
from tunefork.diagnosis.gradients.sites import Site, Stack

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(operations.DETACHES, "detach"),
    **dict.fromkeys(operations.COPIES, "copy"),
    **dict.fromkeys(operations.ESCAPES, "escape"),
    **dict.fromkeys(operations.SAMPLES, "sample"),
    **dict.fromkeys(operations.CHOICES, "choice"),
}


class Label(NamedTuple):
    """What made a node of the graph."""

    operation: str
    site: Site | None
    module: ModuleRef | None
    step: int  # optimizer steps before it
    constant: Trail = NO_TRAIL  # for a sum of scalars: the trail of the term that has no graph


@dataclass(slots=True)
class Note:
    tensor: weakref.ref[Tensor]
    trail: Trail
    provisional: bool = False
    spoiled: tuple[Label, str] | None = None  # where its NaN or infinity came from, and how
    alias: Leaf | None = None  # if it is a leaf's `.data`


class Lineage:
    """Holds tensors only weakly, so memory is freed when it would be without tracing."""

    def __init__(self, leaves: Leaves, modules: Modules) -> None:
        self.leaves, self.modules = leaves, modules
        self.escapes: dict[Stack, Escape] = {}  # the latest last
        self.switched_off: Stack | None = None  # where the no_grad block began
        self.overwrites = Overwrites()
        self.used_parameter = False
        self.step = 0
        self.updates = 0  # writes to leaves that have had a gradient
        self._notes: dict[int, Note] = {}
        self._key = object()

    def label(self, node: Node) -> Label | None:
        return node.metadata.get(self._key)

    def read(self, tensor: Tensor) -> Note:
        """The note on an input. A tensor that no traced operation made comes from outside, as by `from_numpy`."""
        note = self._notes.get(id(tensor))
        if note is None:
            note = self._note(tensor)
            if isinstance(tensor, nn.Parameter) or is_leaf(tensor):
                self.used_parameter = True
                self.leaves.of(tensor)
            if not isinstance(tensor, nn.Parameter):
                note.trail = self._entry()
        elif note.provisional:
            self._settle(note, node_of(tensor))
        return note

    def follow(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], result: Any) -> None:
        if name in operations.ESCAPES:
            return self._escape(name, args[0])
        in_place = operations.writes_in_place(name)
        outputs = (in_place and tensors_in(args[:1])) or tensors_in([result])
        if not outputs:
            return None
        if torch.is_grad_enabled():
            self.switched_off = None
        arguments = operations.value_arguments(name, args, kwargs)
        inputs = tensors_in(arguments)
        notes = [self.read(tensor) for tensor in inputs]
        self.overwrites.follow(name, inputs, outputs)
        if not in_place and len(inputs) == 1 and result is inputs[0]:
            return None
        entry = self._entry() if self.escapes and operations.takes_plain_values(name, arguments) else NO_TRAIL
        trail = merged([*(note.trail for note in notes), entry])
        nodes = [node_of(output) if torch.is_grad_enabled() else None for output in outputs]
        severed = None
        for output, node in zip(outputs, nodes, strict=True):
            note = self._note(output)
            if isinstance(output, nn.Parameter) or is_leaf(output):
                self._into_leaf(name, output, inputs, trail, in_place)
            elif node is not None:
                note.trail = trail
                label = Label(name, sites.here(), self.modules.current, self.step)
                if name in operations.SUMS and output.numel() == 1 and sites.called_by_user():
                    label = label._replace(constant=self._constant_term(arguments, entry))
                node.metadata.setdefault(self._key, label)
                note.spoiled = _spoiled(output, label, notes, arguments)
            elif any(nodes) and name not in operations.CHOICES:  # like a constant that was broadcast with the others
                note.trail = trail
            else:
                note.trail = severed = self._severed(name, output, inputs, trail) if severed is None else severed
                note.provisional = any(isinstance(step, Cut) and step.provisional for step in severed)
                if name in ("data", "detach") and is_leaf(inputs[0]):
                    note.alias = self.leaves.of(inputs[0])
            if in_place and note.alias:
                self._written(note.alias, inputs, trail)
            if in_place and output._base is not None and not is_leaf(output._base):
                base = self._note(output._base)
                base.trail = merged([base.trail, note.trail])
        return None

    def detach_in_place(self, tensor: Tensor) -> None:
        """Call this before `detach_`, after which the tensor's graph is gone."""
        note = self.read(tensor)
        note.trail = self._severed("detach_", tensor, [tensor], note.trail)

    def _note(self, tensor: Tensor) -> Note:
        key, notes = id(tensor), self._notes
        if key not in notes:
            notes[key] = Note(weakref.ref(tensor, lambda _: notes.pop(key, None)), NO_TRAIL)
        return notes[key]

    def _entry(self) -> Trail:
        return {Entry(sites.user_stack()): (1 << len(self.escapes)) - 1} if self.escapes else NO_TRAIL

    def _escape(self, name: str, tensor: Tensor) -> None:
        trail = self._severed(name, tensor, [tensor], self.read(tensor).trail)
        if not trail or (name == "__bool__" and not sites.called_by_user()):
            return
        stack = sites.user_stack()
        earlier = self.escapes.pop(stack, None) or Escape(1 << len(self.escapes), stack, name, NO_TRAIL)
        self.escapes[stack] = earlier._replace(trail=merged([earlier.trail, trail]))

    def _into_leaf(self, name: str, output: Tensor, inputs: Sequence[Tensor], trail: Trail, in_place: bool) -> None:
        self.used_parameter = True
        leaf, note = self.leaves.of(output), self._note(output)
        if in_place:
            self._written(leaf, inputs, trail)
        if leaf.is_parameter or in_place:  # initialised, loaded, stepped or averaged, all of which is meant
            computed = [tensor for tensor in inputs if node_of(tensor) is not None]
            note.trail = self._severed(name, output, computed, NO_TRAIL)
        else:
            note.trail = self._severed(name, output, inputs, trail)

    def _written(self, leaf: Leaf, inputs: Sequence[Tensor], trail: Trail) -> None:
        leaf.updated |= leaf.reached
        self.updates += leaf.reached
        if self.step and not leaf.reached and not leaf.set_at:
            sources = [*map(self.leaves.under, inputs), *(b for step, b in trail.items() if isinstance(step, Cut))]
            leaf.set_at = sites.here() if any(bits & ~leaf.bit for bits in sources) else None

    def _severed(self, name: str, output: Tensor, inputs: Sequence[Tensor], trail: Trail) -> Trail:
        """The trail of a result that has no graph."""
        if trail and name in operations.SAMPLES | operations.CHOICES and not output.requires_grad:
            trail = trail if output.is_floating_point() else followed_by(trail, Cut(_KINDS[name], name, sites.here()))
        live = 0
        for tensor in inputs:
            live |= self.leaves.under(tensor)
        return with_cut(trail, self._cut(name, output), live) if live else trail

    def _cut(self, name: str, output: Tensor) -> Cut:
        if not torch.is_grad_enabled():
            calls = sites.known_calls()
            if "generate" in calls:
                return Cut("generate", "generate", calls["generate"])
            if "sample" in calls:
                return Cut("sample", "sample", calls["sample"])
            if "function" in calls and self.switched_off is None:
                kind: Kind = "checkpoint" if "checkpoint" in calls else "function"
                return Cut(kind, "apply", calls[kind], provisional=True)
            opened = self.switched_off or ()
            site = sites.within(opened, sites.user_stack()) if opened else sites.here()
            return Cut("no_grad", "no_grad", site, opened[0] if opened else None)
        if name in operations.SAMPLES and (site := sites.known_calls().get("sample")):
            return Cut("sample", "sample", site)
        by_type: Kind = (
            "comparison" if output.dtype == torch.bool else "other" if output.is_floating_point() else "cast"
        )
        return Cut(_KINDS.get(name, by_type), name, sites.here())

    def _settle(self, note: Note, node: Node) -> None:
        """Once an autograd.Function has returned, its result shows whether the cuts inside it were real."""
        if node is None and not torch.is_grad_enabled():
            return
        inside = {step: bits for step, bits in note.trail.items() if isinstance(step, Cut) and step.provisional}
        trail = {step: bits for step, bits in note.trail.items() if step not in inside}
        for cut, bits in inside.items():
            if node is not None:
                node.metadata.setdefault(self._key, Label(cut.kind, cut.site, self.modules.current, self.step))
            if node is not None and cut.kind == "checkpoint":
                self.leaves.add_below(node, bits)
            elif lost := bits & ~self.leaves.below(node):
                trail[cut._replace(provisional=False)] = lost
        note.trail, note.provisional = trail, False

    def _constant_term(self, arguments: Sequence[Any], entry: Trail) -> Trail:
        trails = [self.read(tensor).trail for tensor in tensors_in(arguments) if not tensor.requires_grad]
        return merged([*trails, entry] if any(isinstance(a, float) and a for a in arguments[:2]) else trails)


def _spoiled(output: Tensor, label: Label, notes: Sequence[Note], arguments: Sequence[Any]) -> tuple[Label, str] | None:
    size = magnitude(output)
    if size is None or math.isfinite(size):
        return None
    if inherited := next((note.spoiled for note in notes if note.spoiled), None):
        return inherited
    given = [magnitude(tensor) for tensor in tensors_in(arguments)] + [a for a in arguments if isinstance(a, float)]
    if any(value is not None and math.isnan(value) for value in given):
        return label, "is given NaN, in its data or its weights"
    if math.isnan(size):
        return label, "is given infinity, and gives NaN" if any(map(is_broken, given)) else "gives NaN"
    return None if any(map(is_broken, given)) else (label, "gives infinity")  # masks are infinite on purpose
