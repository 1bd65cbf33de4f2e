"""Shortens the record of a forward pass: tensor operations are gathered, and runs of equal steps folded into one."""

import re
from collections import defaultdict
from collections.abc import Hashable

from tunefork.diagnosis.structure.steps import Step

_PICKING = frozenset(["index", "index_select", "gather", "take_along_dim", "masked_fill"])
_LONGEST_PERIOD = 12  # steps
_POSITION = re.compile(r"(?<![^.])\d+(?![^.])")  # the 3 of `layer.3.output`, but not of `w3`


def merge_operations(root: Step) -> None:
    """An operation joins the one step that reads it. One that nothing reads, such as a check of a mask, goes."""
    _pass_through_picks(root)
    readers: dict[Step, set[Step]] = defaultdict(set)
    for step in root.walk():
        for source in step.sources:
            readers[source].add(step)
    _merge(root, readers, keep_unread=root.state == "failed")


def _pass_through_picks(root: Step) -> None:
    """Picking rows by a fixed index only rearranges them. So does picking by an input that has another arrow."""
    picks = {step for step in root.walk() if step.state == "ran" and _PICKING.intersection(step.operations)}
    shown = {source for step in root.walk() if step not in picks for source in step.sources if source.kind == "input"}
    passed: dict[Step, Step] = {}
    for step in root.walk():
        step.sources = list(dict.fromkeys(passed.get(source, source) for source in step.sources))
        if step in picks and step.sources and not step.weights and shown.issuperset(step.sources[1:]):
            passed[step] = step.sources[0]


def _merge(module: Step, readers: dict[Step, set[Step]], keep_unread: bool) -> None:
    own = {step for step in module.steps if step.kind == "operation"}
    joins = {step for step in own if _joins_paths(step, own)}
    groups: dict[Step, list[Step]] = {}  # by its last operation, from last to first
    group_of: dict[Step, Step] = {}
    for step in reversed(module.steps):
        if step not in own:
            _merge(step, readers, keep_unread)
            continue
        if not readers[step] and not (keep_unread and module.state == "failed"):
            for source in step.sources:
                readers[source].discard(step)
            continue
        last, *others = {group_of.get(reader, reader) for reader in readers[step]} or {step}
        if others or last not in groups or last.state == "failed" or (step in joins) != (last in joins):
            last = step
        group_of[step] = last
        groups.setdefault(last, []).append(step)
    for last, group in groups.items():
        group.reverse()
        outside = (source for step in group for source in step.sources if group_of.get(source) is not last)
        last.sources = list(dict.fromkeys(outside))
        last.operations = list(dict.fromkeys(name for step in group for name in step.operations))
        last.weights = {weight for step in group for weight in step.weights}
    module.steps = [step for step in module.steps if step not in own or step in groups]


def _joins_paths(step: Step, own: set[Step]) -> bool:
    """A sum of equal shapes, one of which comes straight from a module, from outside, or from another sum."""
    if step.operations != ["add"] or len(step.sources) < 2 or len(set(step.inputs)) > 1:
        return False
    return any(source not in own or source.operations == ["add"] for source in step.sources)


def fold(root: Step) -> None:
    folder = _Folder()
    folder.fold(root)
    for step in root.walk():
        step.sources = list(dict.fromkeys(map(folder.standing_for, step.sources)))


class _Folder:
    def __init__(self) -> None:
        self.moved: dict[Step, Step] = {}  # from a step that was folded away to its twin in the first copy
        self.kinds: dict[Hashable, int] = {}
        self.kind_of: dict[Step, int] = {}

    def standing_for(self, step: Step) -> Step:
        while step in self.moved:
            step = self.moved[step]
        return step

    def fold(self, module: Step) -> None:
        for step in module.steps:
            self.fold(step)
        steps, module.steps = module.steps, []
        kinds = [self._kind(step, module.name) for step in steps]
        start = 0
        while start < len(steps):
            period, count = _longest_run(kinds, start)
            end = start + period * count
            if count >= _fewest_copies(steps[start : start + period]):
                module.steps.append(self._one([steps[at : at + period] for at in range(start, end, period)]))
                start = end
            else:
                module.steps.append(steps[start])
                start += 1

    def _kind(self, step: Step, within: str) -> int:
        """A number that two steps share when they differ only in their position and the values of their weights."""
        if step not in self.kind_of:
            facts = (
                (step.kind, _POSITION.sub("#", step.name.removeprefix(f"{within}.")), step.type, step.state),
                (step.repeats, bool(step.tied_to), *step.operations),
                (*step.inputs[:1], None, *step.outputs),  # only some layers may get a mask, or a bias to reuse
                tuple(sorted((weight.shape, weight.trainable) for weight in step.weights)),
                tuple(self._kind(inner, step.name) for inner in step.steps),
            )
            self.kind_of[step] = self.kinds.setdefault(facts, len(self.kinds))
        return self.kind_of[step]

    def _one(self, copies: list[list[Step]]) -> Step:
        """Fold the copies into one step. The first takes over the arrows into and out of all the others."""
        flat = [[inner for step in copy for inner in step.walk()] for copy in copies]
        copy_of = {step: number for number, steps in enumerate(flat) for step in steps}
        chained = False
        for number, steps in enumerate(flat[1:], 1):
            for first, twin in zip(flat[0], steps, strict=True):
                sources = [self.standing_for(source) for source in twin.sources]
                chained |= any(copy_of.get(source, number) != number for source in sources)
                first.sources += [source for source in sources if source not in copy_of]
        for steps in flat[1:]:
            self.moved.update(zip(steps, flat[0], strict=True))
        names = [step.name for copy in copies for step in copy if step.name] or [""]
        one = copies[0][0]
        if len(copies[0]) > 1:
            one = Step("module", names[0], "", one.inputs, copies[0][-1].outputs, one.state, steps=copies[0])
        one.weights = {weight for copy in copies for step in copy for weight in step.weights}
        one.repeats, one.parallel = len(copies), not chained and one.state == "ran"
        one.last = names[-1] if len(set(names)) > len(names) // len(copies) else ""
        self.kind_of.pop(one, None)
        return one


def _fewest_copies(steps: list[Step]) -> int:
    """A few like operations in a row are chance, not a loop."""
    if any(step.steps for step in steps):
        return 2
    return 3 if any(step.kind == "module" for step in steps) else 6


def _longest_run(kinds: list[int], start: int) -> tuple[int, int]:
    """The period and the count of the repetition from `start` that covers the most steps."""
    best = (1, 1)
    for period in range(1, _LONGEST_PERIOD + 1):
        end = start + period
        while end < len(kinds) and kinds[end] == kinds[end - period]:
            end += 1
        count = (end - start) // period
        if count > 1 and period * count > best[0] * best[1]:
            best = (period, count)
    return best
