"""What a drawing shows: which modules are frames and which are boxes, what each says, and how much room that takes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tunefork.diagnosis.structure.steps import Step, spelled

FEWEST_BOXES, BOXES_ON_A_PAGE, MOST_BOXES = 10, 80, 300
NAME_SIZE, SMALL_SIZE = 12.0, 10.5  # pixels
_LONGEST = 48  # characters
_FAMILIES = {  # by the words in a class's or an operation's name; the first that fits
    "norm": "norm",
    "embedding": "embedding",
    "attention": "attention|lstm|gru|rnn|bidirectional",
    "linear": "linear|dense|conv|matmul|bmm|addmm|einsum|experts",
}
_SIGNS = {"add": "+", "mul": "×"}
_WIDTHS = {**dict.fromkeys(" .,:·ijlI'", 0.32), **dict.fromkeys("frt()-", 0.41), **dict.fromkeys("mwMW×→+", 0.92)}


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


@dataclass(frozen=True)
class Label:
    family: str  # decides the colour
    name: str
    type: str = ""
    shapes: str = ""
    count: str = ""  # of parameters
    badge: str = ""
    notes: tuple[str, ...] = ()
    sign: str = ""  # for a sum or a product, which is only a circle

    @property
    def aside(self) -> str:
        """What a frame says in its right corner."""
        return " · ".join(filter(None, [*self.notes, self.count]))

    @property
    def title_width(self) -> float:
        return text_width(self.name, NAME_SIZE, bold=True) + text_width(f"  {self.type}" * bool(self.type), SMALL_SIZE)

    @property
    def badge_width(self) -> float:
        return text_width(self.badge, NAME_SIZE, bold=True) + 12 if self.badge else 0


def label(node: Node) -> Label:
    step = node.step
    if step.kind in ("input", "output"):
        many = len(step.outputs) > 2
        return Label("end", _cut(step.name), f"{len(step.outputs)} tensors" if many else spelled(step.outputs, "×"))
    joins = step.state == "ran" and len(step.operations) == 1 and len(node.sources) > 1 and not step.weights
    if joins and (sign := _SIGNS.get(step.operations[0])):
        return Label("plain", step.operations[0], sign=sign)
    name, kind, notes = node.name, step.type, step.notes()
    name = name or ", ".join(operation for inner in step.steps for operation in inner.operations)  # a loop of them
    if step.kind == "operation":
        name = max(reversed(step.operations), key=lambda each: (_family(each) != "plain", "attention" in each))
        others = [each for each in step.operations if each != name]
        notes += ["with " + ", ".join(others)] * bool(others)
        notes += ["reads " + ", ".join(sorted(weight.names[0] for weight in step.weights))] * bool(step.weights)
    copies = step.repeats if step.last else 1
    count = ""
    if step.parameters:
        each = sum(weight.size for weight in {weight for inner in step.steps for weight in inner.weights})
        alike = copies > 1 and each * copies == step.parameters
        count = f"{rounded(each)} each" if alike else rounded(step.parameters)
    family = "failed" if step.state == "failed" else _family(kind or name)
    if family == "plain" and any(_family(inner.type) == "attention" for inner in step.walk()):
        family = "attention"
    badge = f"× {step.repeats}" * (step.repeats > 1)
    return Label(family, _cut(_short(name)), _cut(kind), _shapes(step), count, badge, tuple(map(_cut, notes)))


def text_width(text: str, size: float, *, bold: bool = False) -> float:
    """Enough for DejaVu Sans, the widest of the usual fonts. The viewer picks the font, so none can be measured."""
    ems = sum(
        _WIDTHS.get(c, 1.0 if unicodedata.east_asian_width(c) in "WF" else 0.7 if c.isupper() else 0.62) for c in text
    )
    return ems * size * (1.11 if bold else 1)


def rounded(number: int) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if number >= max(size * 0.9995, 1000):
            return f"{number / size:.3g}{unit}"
    return str(number)


def _family(name: str) -> str:
    return next((family for family, words in _FAMILIES.items() if re.search(words, name.lower())), "plain")


def _shapes(step: Step) -> str:
    if step.state == "failed":
        return spelled(step.inputs, "×", most=3) + " → ?"
    given, made = spelled(step.inputs[:1], "×"), spelled(list(dict.fromkeys(step.outputs)), "×")
    if given == made and not step.weights and not step.steps and len(step.operations) < 2 and len(step.inputs) < 2:
        return ""  # an activation or a dropout needs one line only
    return made if given == made or not given or step.kind == "operation" else f"{given} → {made}"


def _short(name: str) -> str:
    """The end of a long path. The box's tooltip has all of it."""
    *path, last = name.split(".")
    return f"…{last}" if len(name) > 34 and len(path) > 1 and last.isidentifier() else name


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}"
