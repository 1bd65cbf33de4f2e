"""Gathers the tensor operations between modules into a few steps, and keeps each residual sum apart."""

from collections import defaultdict

from tunefork.diagnosis.structure.steps import Step


def merge_operations(root: Step) -> None:
    """An operation joins the one step that reads it. One that nothing reads, such as a check of a mask, goes."""
    readers: dict[Step, set[Step]] = defaultdict(set)
    for step in root.walk():
        for source in step.sources:
            readers[source].add(step)
    _merge(root, readers, keep_unread=root.state == "failed")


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
