"""Gathers the tensor operations between modules into a few steps, and keeps each residual sum apart."""

from collections import defaultdict

from tunefork.diagnosis.structure.steps import Step

_PICKING = frozenset(["index", "index_select", "gather", "take_along_dim", "masked_fill"])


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
