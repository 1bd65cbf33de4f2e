"""What is known about a run so far. `tracer` feeds it, and `verdict` reads it."""

import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from tunefork.diagnosis.findings import LineFinding
from tunefork.diagnosis.gradients import misuse
from tunefork.diagnosis.gradients.backward import Pass, Watch
from tunefork.diagnosis.gradients.leaves import Entry, Leaf, Leaves, Trail, bits_of, children_of, is_leaf, node_of
from tunefork.diagnosis.gradients.lineage import Label, Lineage
from tunefork.diagnosis.gradients.modules import Modules
from tunefork.diagnosis.gradients.operations import magnitude
from tunefork.diagnosis.gradients.sites import Site, called_by_user, here, stack_of


@dataclass
class Held:
    """An optimizer, and the leaves that it holds."""

    optimizer: Callable[[], Optimizer | None]  # a weak reference
    made: Site | None
    leaves: int = 0
    trainable: int = 0  # at a backward pass or a step
    steps: int = 0
    stepped_at: Site | None = None


class Recording:
    def __init__(self) -> None:
        self.leaves = Leaves()
        self.modules = Modules(self.leaves)
        self.lineage = Lineage(self.leaves, self.modules)
        self.given: int | None = None  # the leaves that the user asked about
        self.given_unregistered = 0  # and those that they hold in plain lists
        self.optimizers: list[Held] = []
        self.passes: dict[Any, Pass] = {}  # the first of each kind
        self.pass_count = 0
        self.reached_since_optimizer = 0  # passes before the first one exists are trials, or measurements
        self.steps_by_hand = 0
        self.scales_loss = False  # then gradients overflow now and then by design, and steps are skipped
        self.noticed: dict[Any, LineFinding] = {}  # by what each is about, so that a loop gives it once
        self.moved = 0  # leaves that the program has lost hold of
        self.explained: set[str] = set()  # errors that a finding accounts for
        self._gradients: dict[int, Leaf] = {}  # by the id of the leaf's `grad`
        self._without_grad: dict[Site | None, Label | None] = {}  # by where its `grad` was read

    @property
    def steps(self) -> int:
        return max((held.steps for held in self.optimizers), default=self.steps_by_hand)

    def notice(self, finding: LineFinding) -> None:
        self.noticed.setdefault((finding.file, finding.line, finding.fix), finding)

    def explain(self, error: BaseException) -> LineFinding | None:
        """The finding on the error that ended the run, or None if others account for it."""
        if str(error) in self.explained:
            return None
        self.modules.survey([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
        stack = stack_of(error)
        asks_for_backward = isinstance(error, AttributeError) and error.name == "backward"
        if stack and asks_for_backward and isinstance(getattr(error, "obj", None), float | np.number | np.ndarray):
            self._backward_of_a_number(error)
            return None
        if stack and "NoneType" in str(error) and (made_by := self._without_grad.get(stack[0])):
            told = any(made_by.site == (file, line) for file, line, _ in self.noticed)
            return None if told else misuse.without_grad(made_by)
        return misuse.describe_crash(error)

    def _backward_of_a_number(self, error: BaseException) -> None:
        """PyTorch never saw the call, so it is recorded here, as that of a loss that came from outside."""
        for held in self.optimizers:
            self._update(held)
        for leaf, tensor in self.leaves.living():
            leaf.trainable |= tensor.requires_grad
        stack, escapes = stack_of(error), list(self.lineage.escapes.values())
        trail: Trail = {Entry(stack): (1 << len(escapes)) - 1}
        self.passes[stack] = Pass(stack[0], trail, escapes, asked=None, has_graph=False, is_leaf=False, raised=True)

    @contextmanager
    def backward(self, losses: Sequence[Tensor], inputs: Sequence[Tensor], accumulates: bool) -> Iterator[None]:
        with torch._C.DisableTorchFunction():
            self.modules.survey()
            self._look_for_moved_parameters()
            for held in self.optimizers:
                self._update(held)
            asked = bits_of({self.leaves.of(tensor) for tensor in inputs if is_leaf(tensor)}) if inputs else None
            watch = Watch(self.lineage, losses, asked, accumulates)
        done = watch.result
        try:
            with watch.hooked():
                yield
        except Exception as error:
            done.raised = True
            with torch._C.DisableTorchFunction():
                if overwritten := self.lineage.overwrites.explain(error, watch.roots):
                    self.notice(overwritten)
            if overwritten or not done.has_graph:
                self.explained.add(str(error))
            raise
        finally:
            with torch._C.DisableTorchFunction():
                watch.conclude()
                living = self.leaves.living()
                self._gradients = {id(t.grad): leaf for leaf, t in living if leaf.accumulated and t.grad is not None}
            lasting = done.reached & bits_of(leaf for leaf, _ in living if leaf.is_parameter)
            self.passes.setdefault((done.site, lasting, done.raised, bool(done.stale_copies), *done.trail), done)
            self.pass_count += 1
            self.reached_since_optimizer |= done.reached if self.optimizers else 0

    def hold(self, optimizer: Optimizer) -> Held:
        """An optimizer that a loop makes again for the same leaves goes on from the steps of the last."""
        if held := next((held for held in self.optimizers if held.optimizer() is optimizer), None):
            return held
        made = here()
        leaves = bits_of({self.leaves.of(tensor) for group in optimizer.param_groups for tensor in group["params"]})
        for held in self.optimizers:
            if held.steps and held.made == made and held.leaves & leaves:
                held.optimizer = weakref.ref(optimizer)
                return held
        self.optimizers.append(Held(weakref.ref(optimizer), made))
        return self.optimizers[-1]

    def step(self, optimizer: Optimizer) -> None:
        """Record an optimizer's step. Call this when the gradients are those that the step will use."""
        held = self.hold(optimizer)
        self.modules.survey()
        for leaf, tensor in self._update(held):
            size = magnitude(tensor.grad)
            wiped = leaf.fresh and (tensor.grad is None or size == 0)
            leaf.applied |= tensor.grad is not None and not wiped
            leaf.wiped_at = leaf.wiped_at or (here() if wiped else None)
            leaf.fresh = False
        held.steps, held.stepped_at = held.steps + 1, here()
        self.lineage.step += 1

    def wipe(self, tensors: Sequence[Tensor]) -> None:
        """Note erased gradients. Each tensor is a leaf whose gradient is dropped, or a gradient that is zeroed."""
        for tensor in tensors:
            leaf = self.leaves.alive.get(id(tensor)) or self._gradients.get(id(tensor))
            if leaf and leaf.fresh and not leaf.wiped_at:
                leaf.wiped_at = here()

    def read_gradient(self, tensor: Tensor, gradient: Tensor | None) -> None:
        if is_leaf(tensor):  # optimizers read those of parameters; gradient caching reads those of other leaves
            leaf = self.leaves.of(tensor)
            leaf.read = leaf.read or not leaf.is_parameter or called_by_user()
        elif tensor.requires_grad and gradient is None and not tensor.retains_grad and called_by_user():
            self.not_a_leaf("A tensor whose .grad is read", tensor)
            if (node := node_of(tensor)) is not None:
                self._without_grad[here()] = self.lineage.label(node)

    def not_a_leaf(self, subject: str, tensor: Tensor, *, always: bool = False) -> None:
        """Report a tensor that is used as a parameter, but was computed from one that nothing else holds."""
        node = node_of(tensor)
        sources = self.leaves.among(self.leaves.below(node))
        direct = node is not None and all(hasattr(child, "variable") for child in children_of(node))
        held = any(held.leaves & source.bit for held in self.optimizers for source in sources)
        lost = direct and len(sources) == 1 and not (held or sources[0].model or sources[0].read)
        if always or (lost and not sources[0].path):
            self.moved |= bits_of(sources)
            self.notice(misuse.moved(subject, self.lineage.label(node) if node else None))

    def _look_for_moved_parameters(self) -> None:
        for name, tensor in self.modules.loose_tensors():
            sources = self.leaves.among(self.leaves.under(tensor))
            if not is_leaf(tensor) and all(source.is_parameter for source in sources):
                self.not_a_leaf(name, tensor)

    def _update(self, held: Held) -> list[tuple[Leaf, Tensor]]:
        groups = getattr(held.optimizer(), "param_groups", ())
        pairs = {self.leaves.of(tensor): tensor for group in groups for tensor in group["params"]}
        held.leaves |= bits_of(pairs)
        held.trainable |= bits_of(leaf for leaf, tensor in pairs.items() if tensor.requires_grad)
        return list(pairs.items())
