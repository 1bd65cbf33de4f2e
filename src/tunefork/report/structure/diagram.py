"""Chooses what a drawing shows: which modules are open frames, which are closed boxes, and which leave no trace."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tunefork.diagnosis.structure.steps import Step

FEWEST_BOXES, BOXES_ON_A_PAGE, MOST_BOXES = 10, 80, 300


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


def diagrams(root: Step, depth: int | None) -> Iterator[Node]:
    """The diagram down to `depth`. Without one, those that may fit a page, each with more modules closed."""
    if depth is not None:
        yield _diagram(root, {step for step, level in _levels(root) if level >= depth})
        return
    levels = dict(_levels(root))
    failing = {step for step in levels if step.state == "failed"}
    closed = _always_closed(root, failing) - failing
    alike: dict[tuple[int, str], set[Step]] = defaultdict(set)
    for step in levels.keys() - failing:
        alike[levels[step], step.type].add(step)
    # The deepest close first, and on one level the class that takes the most boxes.
    for _, steps in sorted(alike.items(), key=lambda item: (-item[0][0], -_size(item[1]), item[0][1])):
        fewer = closed | steps
        if _count(root, fewer) < FEWEST_BOXES and _count(root, closed) <= MOST_BOXES:
            break  # a long drawing is better than an empty one
        if _count(root, fewer) < _count(root, closed) <= BOXES_ON_A_PAGE:
            yield _diagram(root, closed)
        closed = fewer
    yield _diagram(root, closed)


def _diagram(root: Step, closed: set[Step]) -> Node:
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


def _always_closed(root: Step, failing: set[Step]) -> set[Step]:
    closed = {step for step in root.walk() if step.type.endswith("+ LoRA") or step.state == "not called"} - {root}
    for module in root.walk():  # of layers of one class, such as a first one that differs, show the commonest
        for kind in {step.type for step in module.steps if step.repeats > 1} - {"", "Sequential"}:
            twins = [step for step in module.steps if step.type == kind]
            closed |= set(twins) - {max(twins, key=lambda twin: (twin in failing, twin.repeats))}
    return closed


def _size(steps: set[Step]) -> int:
    return sum(len(step.steps) for step in steps)


def _count(step: Step, closed: set[Step]) -> int:
    return 1 if step in closed or not step.steps else sum(_count(inner, closed) for inner in step.steps)


def _nodes(module: Step, within: str, closed: set[Step], *, may_frame: bool) -> list[Node]:
    """Repeated modules get a frame, as does one level of modules around or inside them. The rest only lend names."""
    stacks = [step for step in module.steps if _shows_repeat(step, closed)]
    nodes = []
    for step in module.steps:
        is_wrapper = len(step.steps) == 1
        earns_frame = len(stacks) > 1 if step in stacks else may_frame and _count(step, closed) > 2
        if step in closed or not step.steps:
            nodes.append(Node(step, step.label(within)))
        elif step.repeats > 1 or (earns_frame and not is_wrapper):
            inner = _nodes(step, step.name if step.type else within, closed, may_frame=step in stacks)
            nodes.append(Node(step, step.label(within), inner))
        else:
            nodes += _nodes(step, within, closed, may_frame=may_frame)
    return nodes


def _shows_repeat(step: Step, closed: set[Step]) -> bool:
    if step in closed or not step.steps:
        return False
    return step.repeats > 1 or any(_shows_repeat(inner, closed) for inner in step.steps)
