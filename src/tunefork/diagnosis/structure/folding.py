"""Folds runs of equal steps into one: the twelve layers of an encoder, or the turns of a loop."""

import re
from collections.abc import Hashable

from tunefork.diagnosis.structure.steps import Step

_LONGEST_PERIOD = 12  # steps
_POSITION = re.compile(r"(?<![^.])\d+(?![^.])")  # the 3 of `layer.3.output`, but not of `w3`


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
