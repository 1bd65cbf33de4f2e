"""From a recording to findings.

A cut is no fault in itself: teachers, targets and rewards are cut on purpose. It is one when a parameter that is meant
to learn gets no gradient by any path. Optimizers say which are meant to.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import or_
from typing import TypeVar

from tunefork.diagnosis import unregistered
from tunefork.diagnosis.findings import Level, LineFinding, any_failed, named
from tunefork.diagnosis.gradients import operations
from tunefork.diagnosis.gradients.backward import Pass
from tunefork.diagnosis.gradients.blame import Blame, blame, candidates
from tunefork.diagnosis.gradients.leaves import Leaf, Origin, bits_of
from tunefork.diagnosis.gradients.recording import Recording
from tunefork.diagnosis.gradients.sites import Site, finding
from tunefork.runtime.errors import counted, listing

T = TypeVar("T")


def findings(recording: Recording, crash: LineFinding | None = None) -> list[LineFinding]:
    """Failures first. `crash` is the error that ended the run, if no other finding accounts for it."""
    verdict = _Verdict(recording, crashed=crash is not None)
    found = [*recording.noticed.values(), *verdict.all(), *filter(None, [crash])]
    if not any_failed(found):
        found.append(verdict.summary())
    return sorted(dict.fromkeys(found), key=lambda each: ("fail", "warn", "pass").index(each.level))


class _Verdict:
    def __init__(self, recording: Recording, crashed: bool) -> None:
        self.recording, self.leaves, self.crashed = recording, recording.leaves, crashed
        # An error in the middle of a pass says nothing on where gradients would have gone.
        self.passes = [p for p in recording.passes.values() if not p.raised or not p.has_graph or p.asked]
        self.optimizers = [held for held in recording.optimizers if held.leaves]
        self.held = _union(held.leaves for held in self.optimizers)
        self.parameters = self._where(lambda leaf: leaf.is_parameter)
        self.trained = self._where(lambda leaf: leaf.reached or leaf.applied)
        used = self._where(lambda leaf: leaf.read or leaf.updated)
        meant = self._meant_to_learn(used)
        self.followers = meant & ~self.trained & self._where(lambda leaf: leaf.set_at) if meant & self.trained else 0
        self.meant = meant & ~self.followers
        self.useful = self.meant | self.held | used | (0 if self.optimizers else self.parameters)
        self.judged = self.meant if recording.given is not None else self.useful | self.parameters
        self.unregistered = self._where(lambda leaf: leaf.unregistered)
        if recording.given is not None:
            self.unregistered &= recording.given_unregistered & ~recording.given
        self.blamed = 0
        self.cut_at: set[Site | None] = set()

    def all(self) -> Iterator[LineFinding]:
        yield from self._cuts()
        yield from self._empty_passes()
        yield from self._broken()
        yield from self._zeros()
        yield from self._wiped()
        yield from self._unregistered()
        yield from self._lacking()
        yield from self._unused()
        yield from self._followers()
        yield from self._stale_copies()
        yield from self._constant_terms()

    def summary(self) -> LineFinding:
        if not self.recording.pass_count and not self.trained:
            message = "No backward pass ran, so there were no gradients to check."
            return finding("warn", None, message, "Trace code that calls backward().")
        learning = self.trained & self.judged & (self.parameters | self.held)
        reached = self.leaves.among(learning or self.trained)
        passes = counted(self.recording.pass_count, "backward pass", "backward passes")
        steps = counted(self.recording.steps, "step")
        return finding("pass", None, f"Gradients reach {counted(len(reached), 'parameter')} in {passes} and {steps}.")

    def _meant_to_learn(self, used: int) -> int:
        if self.recording.given is not None:
            return self.recording.given
        if stepped := [held for held in self.optimizers if held.steps]:  # the others may belong to a later stage
            return _union(held.trainable for held in stepped)
        if self.optimizers:
            trainable = [held.trainable for held in self.optimizers]
            return _union([bits for bits in trainable if bits & self.trained] or trainable)
        models = {leaf.model for leaf in self.leaves.among(self.trained)} - {None}
        return self._where(lambda leaf: leaf.model in models and leaf.trainable) | used

    def _is_empty(self, done: Pass) -> bool:
        return not done.reached & (self.useful | (done.asked or 0)) and (done.asked != 0 or not done.has_graph)

    def _cuts(self) -> Iterator[LineFinding]:
        groups: dict[tuple[Level, Blame], int] = defaultdict(int)
        for done in self.passes:
            suspects = self.meant & ~self.trained
            if done.asked is not None:  # as for a gradient penalty, which is not after the parameters
                suspects = done.asked & ~self.trained
            elif self._is_empty(done):
                suspects = self.meant
            found = blame(done.trail, done.escapes, suspects & ~self.blamed)
            if not found and not self.meant & self.trained:
                found = blame(done.trail, done.escapes, suspects & ~self.blamed, loosely=True)
            levels: dict[Blame, Level] = dict.fromkeys(found, "fail")
            if not self.optimizers and self.recording.given is None and done.asked is None:
                # Nothing says what is meant to learn, so a model that is cut off whole may be a teacher.
                empty = self._is_empty(done)
                rest = self._where(lambda leaf: leaf.is_parameter or empty) & ~self.trained  # noqa: B023
                for cause, bits in blame(done.trail, done.escapes, rest & ~suspects & ~self.blamed).items():
                    levels.setdefault(cause, "fail" if empty or cause.samples else "warn")
                    found[cause] = found.get(cause, 0) | bits
            for cause, bits in found.items():
                groups[levels[cause], cause] |= bits
                self.blamed |= bits if levels[cause] == "fail" else 0
        for (level, cause), bits in sorted(groups.items(), key=lambda group: not group[0][1].samples):
            what, fix = cause.explain()
            self.cut_at.add(cause.cut.site)
            yield finding(level, cause.cut.site, f"No gradient reaches {self._names(bits)}: {what}", fix)

    def _empty_passes(self) -> Iterator[LineFinding]:
        """Losses that reach nothing worth reaching."""
        for done in filter(self._is_empty, self.passes):
            explained = bool(self.blamed) or bool(done.reached & self.parameters)
            level: Level = "warn" if explained or (self.trained & self.useful and done.has_graph) else "fail"
            if not done.has_graph and not explained:
                message = "backward() raised: the loss does not descend from any trainable parameter."
                fix = "Check that the model is not frozen whole, and that the loss is computed from its output."
                yield finding("fail", done.site, message, fix)
            elif done.is_leaf or (self.blamed and not done.reached & self.parameters):
                for leaf in self.leaves.among(done.reached)[:1]:
                    message = (
                        "requires_grad is switched on here for a value that has no graph. That silences the error "
                        "from backward() and trains nothing."
                    )
                    yield finding(
                        level, leaf.made, message, "Remove it, and compute the loss from trainable parameters."
                    )

    def _broken(self) -> Iterator[LineFinding]:
        scaled = self.recording.scales_loss
        for origin, bits in self._grouped(lambda leaf: None if scaled and leaf.finite else leaf.broken_by).items():
            overflow = scaled and origin.how.startswith("has a derivative")
            message = (
                f"The gradient is not finite for {self._names(bits)}: {_place(origin)} {origin.how or 'made it so'}."
            )
            fix = (
                "GradScaler skips such steps while it lowers its scale. Trace more steps to see whether that ends."
                if overflow
                else "Check what goes into it. The usual causes are NaN in the data, log, sqrt or division at 0, a row "
                "that is masked whole, fp16 overflow, and too high a learning rate."
            )
            yield finding("warn" if overflow else "fail", origin.site, message, fix)

    def _zeros(self) -> Iterator[LineFinding]:
        groups = self._grouped(lambda leaf: None if leaf.nonzero or leaf.waits else leaf.zeroed_by)
        most = 2 * _union(groups.values()).bit_count() >= (self.trained & self.judged).bit_count()
        for origin, bits in groups.items():
            operation = origin.operation.strip("_")
            fix = "Look for a factor, a mask or an input that is all zeros there."
            if operation in operations.STEPS:
                fix = "It is flat everywhere. Train without it, or pass the gradient through: x + (f(x) - x).detach()."
            elif operation in operations.SAMPLES:
                fix = "Write the draw as mean + std * noise, use rsample(), or use a policy gradient."
            elif operation in operations.SATURATING:
                fix = (
                    "All its inputs lie where it is flat. Check their scale, the initialisation and the learning rate."
                )
            is_hinge = operation in operations.SATURATING and not origin.module  # a penalty that is met, perhaps
            fails = most or (operation in operations.FLAT and not is_hinge)
            if operation in operations.HINGES and all(done.loss_is_zero for done in self.passes):
                fails = False
                fix = "The loss is zero too, so its margin is met. Trace more steps, or train on harder examples."
            elif operation not in operations.FLAT and self._is_policy(bits):
                fails = False
                fix = (
                    "A policy gradient is zero while all rewards equal their baseline. Check them, or trace more steps."
                )
            message = f"The gradient is all zero for {self._names(bits)}: {_place(origin)} passes only zeros back."
            yield finding("fail" if fails else "warn", origin.site, message, fix)

    def _is_policy(self, bits: int) -> bool:
        """Whether a loss depends on samples that these leaves drew."""
        return any(cause.samples for done in self.passes for cause, _ in candidates(done.trail, done.escapes, bits))

    def _wiped(self) -> Iterator[LineFinding]:
        """Gradients that were computed and never used."""
        waiting = self.meant & self.held & self._where(lambda leaf: leaf.accumulated and not leaf.applied)
        if self.recording.scales_loss and not self.recording.steps:
            return
        wiped = self._grouped(lambda leaf: leaf.wiped_at if leaf.bit & waiting else None)
        waiting &= ~_union(wiped.values())
        for site, bits in wiped.items():
            message = f"The gradient of {self._names(bits)} is erased here before the optimizer has used it."
            yield finding("fail", site, message, "Call zero_grad(), then backward(), then step(), in that order.")
        for held in self.optimizers:
            if held.leaves & waiting and not held.steps and not self.crashed:
                message = "The optimizer made here never stepped, so nothing was updated."
                yield finding("warn", held.made, message, "Call its step() after backward().")

    def _unregistered(self) -> Iterator[LineFinding]:
        """Layers in a plain list or dict that get gradients. A teacher in evaluation mode may be hidden on purpose."""
        found = self.unregistered & (-1 if self.crashed and not self.passes else self.trained)
        lost = found & ~self.held & self._where(lambda leaf: leaf.training and not leaf.updated)
        parts: list[tuple[Level, int]] = [("fail", lost), ("warn", found & ~lost)]
        for level, bits in parts:
            if bits:
                leaves = self.leaves.among(bits)
                names = listing(dict.fromkeys(leaf.unregistered for leaf in leaves), most=3)
                message = f"The parameters of {names} are unregistered. {unregistered.CAUSE}"
                yield finding(level, leaves[0].made, message, unregistered.FIX)

    def _lacking(self) -> Iterator[LineFinding]:
        if not self.optimizers:
            return
        left_out = self._where(lambda leaf: leaf.accumulated and not leaf.updated) & self.parameters & ~self.held
        wrapped_outputs = self._where(lambda leaf: leaf.made is not None and leaf.made in self.cut_at)
        left_out &= self.judged & ~self.recording.moved & ~wrapped_outputs & ~self.unregistered
        left_out &= self.recording.reached_since_optimizer or -1
        if self.held & self._where(lambda leaf: leaf.applied and not leaf.reached):  # gradients are handed over
            left_out &= ~self._where(lambda leaf: leaf.read)
        models = {leaf.model for leaf in self.leaves.among(self.held)}
        # A model apart is a judge that someone did not bother to freeze, if it is in evaluation mode or if what is
        # optimised is no model at all, but an input.
        judges = self._where(lambda leaf: leaf.model not in models and (not leaf.training or models == {None}))
        if not self.trained & self.held and not self.blamed:
            judges = 0
        fix = (
            "Make the optimizer after the model is complete, from all its parameters. If these are meant to stay as "
            "they are, freeze them with requires_grad_(False)."
        )
        unfrozen = "If they should learn, give them to an optimizer. If not, requires_grad_(False) saves their time."
        parts: list[tuple[Level, int, str]] = [("fail", left_out & ~judges, fix), ("warn", left_out & judges, unfrozen)]
        for level, bits, advice in parts:
            if bits:
                message = f"Gradients reach {self._names(bits)}, which no optimizer holds, so they change nothing."
                if len(made := {leaf.made for leaf in self.leaves.among(bits)}) == 1 and self.recording.given is None:
                    message += "".join(f" They were made at {site}." for site in made if site)
                yield finding(level, self.optimizers[-1].made, message, advice)

    def _unused(self) -> Iterator[LineFinding]:
        idle = self.meant & ~self.trained & ~self.blamed & (self.parameters | self.held)
        for held in (held for held in self.optimizers if held.steps):
            nothing_learns = not held.leaves & (self.trained | self.blamed)
            if nothing_learns and not self.recording.pass_count:
                yield finding("fail", held.stepped_at, "step() runs without gradients.", "Call backward() before it.")
            elif not held.trainable:
                message = "Every parameter of this optimizer is frozen."
                yield finding("fail", held.made, message, "Set requires_grad on those that should learn.")
            elif stale := held.leaves & idle & (-1 if nothing_learns else self._where(lambda leaf: not leaf.model)):
                in_use = {leaf.name for leaf in self.leaves.among(self.trained)}
                older = "older copies of " if all(leaf.name in in_use for leaf in self.leaves.among(stale)) else ""
                message = f"The optimizer holds {older}{self._names(stale)}, which the loss does not use."
                fix = "If the model or a layer was replaced or copied, make the optimizer after that."
                replaced = self.trained & self.parameters & ~self.held
                yield finding("fail" if nothing_learns or replaced else "warn", held.made, message, fix)
                idle &= ~stale
        if idle and (succeeded := [done for done in self.passes if not done.raised and done.asked is None]):
            level: Level = "warn" if self.meant & (self.trained | self.blamed) else "fail"
            message = f"The loss does not depend on {self._names(idle)}."
            fix = "That is harmless for a part that the task does not need, such as a pooler. Else use it in the loss."
            yield finding(level, succeeded[0].site, message, fix)

    def _followers(self) -> Iterator[LineFinding]:
        if self.followers:
            message = f"No gradient reaches {self._names(self.followers)}, which this line sets from other parameters."
            fix = "Freeze a moving average with requires_grad_(False). If these should learn, trace without this line."
            yield finding("warn", self.leaves.among(self.followers)[0].set_at, message, fix)

    def _stale_copies(self) -> Iterator[LineFinding]:
        for label, bits in (copy for done in self.passes for copy in done.stale_copies):
            if bits & self.held:
                message = (
                    f"The loss uses a copy of {self._names(bits)} that {operations.spelled(label.operation)} made "
                    "once. The copy is not a leaf, and the optimizer's steps never reach it."
                )
                yield finding("fail", label.site, message, "Move the values first, and wrap them in nn.Parameter last.")

    def _constant_terms(self) -> Iterator[LineFinding]:
        for done in self.passes:
            for label in done.constants:
                for cause in list(blame(label.constant, done.escapes, self.meant & self.trained))[:1]:
                    what, fix = cause.explain()
                    message = f"A term that is added to the loss at {label.site} trains nothing: {what}"
                    yield finding("warn", cause.cut.site, message, fix)

    def _where(self, holds: Callable[[Leaf], object]) -> int:
        return bits_of(filter(holds, self.leaves.all))

    def _grouped(self, key: Callable[[Leaf], T | None]) -> dict[T, int]:
        groups: dict[T, int] = defaultdict(int)
        for leaf in self.leaves.among(self.judged):
            if (value := key(leaf)) is not None:
                groups[value] |= leaf.bit
        return groups

    def _names(self, bits: int) -> str:
        names = list(dict.fromkeys(leaf.name for leaf in self.leaves.among(bits)))
        return named(names, among={leaf.name for leaf in self.leaves.all if leaf.trainable})


def _place(origin: Origin) -> str:
    return operations.spelled(origin.operation) + (f" in {origin.module}" if origin.module else "")


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
