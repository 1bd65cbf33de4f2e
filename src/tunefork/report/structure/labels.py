"""What each box and frame says, and how much room that takes."""

import re
import unicodedata
from dataclasses import dataclass

from tunefork.diagnosis.structure.steps import Step, spelled
from tunefork.report.structure.diagram import Node

NAME_SIZE, SMALL_SIZE = 12.0, 10.5  # pixels
_LONGEST = 48  # characters
_FAMILIES = {  # by the words in a class's or an operation's name; the first that fits
    "norm": "norm",
    "embedding": "embedding",
    "attention": "attention|lstm|gru|rnn",
    "linear": "linear|conv|matmul|bmm|addmm|einsum|experts",
}
_SIGNS = {"add": "+", "mul": "×"}
_WIDTHS = {**dict.fromkeys(" .,:·ijlI'", 0.32), **dict.fromkeys("frt()-", 0.41), **dict.fromkeys("mwMW×→+", 0.92)}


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
        return width(self.name, NAME_SIZE, bold=True) + width(f"  {self.type}" * bool(self.type), SMALL_SIZE)

    @property
    def badge_width(self) -> float:
        return width(self.badge, NAME_SIZE, bold=True) + 12 if self.badge else 0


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


def width(text: str, size: float, *, bold: bool = False) -> float:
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
