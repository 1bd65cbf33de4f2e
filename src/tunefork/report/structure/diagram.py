"""Chooses what a drawing shows: which modules are open frames, which are closed boxes, and which leave no trace."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tunefork.diagnosis.structure.steps import Step

BOXES_ON_A_PAGE, MOST_BOXES = 60, 300


@dataclass(eq=False)
class Node:
    """A frame if it has `nodes`, else a box."""

    step: Step
    name: str
    nodes: list["Node"] = field(default_factory=list, repr=False)
    sources: list["Node"] = field(default_factory=list, repr=False)  # the boxes with an arrow to this box

    def boxes(self) -> Iterator["Node"]:
        if not self.nodes:
            yield self
        for node in self.nodes:
            yield from node.boxes()


def diagram(root: Step, depth: int | None) -> Node:
    """Without a `depth`, modules are closed until the rest fits a page."""
    closed = _closed_to_fit(root) if depth is None else {step for step, level in _levels(root) if level >= depth}
    top = Node(root, "", _nodes(root, "", closed, may_frame=True))
    if len(top.nodes) > MOST_BOXES:
        rest = [node.step for node in top.nodes[MOST_BOXES:]]
        more = Step("module", f"{len(rest):,} more steps", steps=rest, weights={w for s in rest for w in s.weights})
        top.nodes[MOST_BOXES:] = [Node(more, more.name)]
    box_of = {step: box for box in top.boxes() for step in box.step.walk()}
    for box in top.boxes():
        sources = (box_of[source] for step in box.step.walk() for source in step.sources)
        box.sources = list(dict.fromkeys(source for source in sources if source is not box))
    return top


def _levels(module: Step, level: int = 1) -> Iterator[tuple[Step, int]]:
    for step in module.steps:
        if step.steps:
            yield step, level
            yield from _levels(step, level + 1)


def _closed_to_fit(root: Step) -> set[Step]:
    levels = dict(_levels(root))
    failing = {step for step in levels if step.state == "failed"}
    closed = {step for step in levels if step.type.endswith("+ LoRA") or step.state == "not called"}
    for module in [root, *levels]:  # of layers of one class, such as a first one that differs, show the commonest
        for step in module.steps:
            twins = [other for other in module.steps if other.type == step.type] if step.repeats > 1 else []
            shown = max(twins, key=lambda twin: (twin in failing, twin.repeats), default=None)
            closed |= {twin for twin in twins if twin is not shown and twin.type not in ("", "Sequential")}
    closed -= failing
    for level in range(max(levels.values(), default=0), 0, -1):
        if _count(root, closed) <= BOXES_ON_A_PAGE:
            break
        deepest = {step for step in levels if levels[step] == level} - failing
        if _count(root, closed | deepest) < BOXES_ON_A_PAGE / 6 and _count(root, closed) <= MOST_BOXES:
            break  # a long drawing is better than an empty one
        closed |= deepest
    return closed


def _count(step: Step, closed: set[Step]) -> int:
    return 1 if step in closed or not step.steps else sum(_count(inner, closed) for inner in step.steps)


def _nodes(module: Step, within: str, closed: set[Step], *, may_frame: bool) -> list[Node]:
    """Repeated modules get a frame, and so does one level of modules around or inside them. The rest only lend names."""
    stacks = [step for step in module.steps if step not in closed and any(_is_repeat(each) for each in step.walk())]
    nodes = []
    for step in module.steps:
        if step in closed or not step.steps:
            nodes.append(Node(step, step.label(within)))
        elif step.repeats == 1 and len(step.steps) == 1:  # only a wrapper
            nodes += _nodes(step, within, closed, may_frame=may_frame)
        elif step.repeats > 1 or (len(stacks) > 1 if step in stacks else may_frame and _count(step, closed) > 2):
            inner = _nodes(step, step.name if step.type else within, closed, may_frame=step in stacks)
            nodes.append(Node(step, step.label(within), inner))
        else:
            nodes += _nodes(step, within, closed, may_frame=may_frame)
    return nodes


def _is_repeat(step: Step) -> bool:
    return step.repeats > 1 and bool(step.steps)
