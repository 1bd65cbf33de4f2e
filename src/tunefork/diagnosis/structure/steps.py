"""The record of a forward pass: a tree of steps, whose leaves also form a graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Shape = tuple[int, ...]
State = Literal["ran", "failed", "not called", "not run"]  # the last where there was no pass at all


@dataclass(frozen=True)
class Weight:
    """One parameter. A tied one has several names, and is still one."""

    names: tuple[str, ...]
    shape: Shape
    size: int
    trainable: bool


@dataclass(eq=False)
class Step:
    """A call of a module, a few tensor operations between such calls, or an input or output of the model.

    Steps are in the order in which they ran, so each comes after its sources.
    """

    kind: Literal["module", "operation", "input", "output"]
    name: str  # a module's path from the root
    type: str = ""
    inputs: list[Shape] = field(default_factory=list)
    outputs: list[Shape] = field(default_factory=list)
    state: State = "ran"
    steps: list["Step"] = field(default_factory=list, repr=False)
    sources: list["Step"] = field(default_factory=list, repr=False)  # of a leaf: the leaves whose values it reads
    weights: set[Weight] = field(default_factory=set, repr=False)
    operations: list[str] = field(default_factory=list)
    tied_to: list[str] = field(default_factory=list)  # the first names of its parameters that have an earlier owner
    again: bool = False  # the same module has run before
    repeats: int = 1  # how many equal steps it stands for
    last: str = ""  # the name of the last of them
    parallel: bool = False  # none of them reads another

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)

    @property
    def trainable(self) -> int:
        return sum(weight.size for weight in self.weights if weight.trainable)

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.steps:
            yield from step.walk()

    def notes(self) -> list[str]:
        facts = {
            "failed here": self.state == "failed" and not any(step.state == "failed" for step in self.steps),
            "not called": self.state == "not called",
            "frozen": self.parameters and not self.trainable,
            "partly frozen": 0 < self.trainable < self.parameters,
            f"tied to {''.join(self.tied_to[:1]).removesuffix('.weight')}": self.tied_to,
            "called again": self.again and self.weights,
            "same weights each time": self.repeats > 1 and self.weights and not self.last,
            "in parallel": self.parallel,
        }
        return [note for note, holds in facts.items() if holds]

    def label(self, within: str) -> str:
        """Its name as seen from the module `within`, with the range that it stands for, as in `layer.0-11`."""
        first, last = (name.removeprefix(f"{within}.") for name in (self.name, self.last or self.name))
        if first == last:
            return first
        stem, _, end = last.rpartition(".")
        return f"{first}-{end}" if stem == first.rpartition(".")[0] else f"{first} to {last}"


@dataclass(frozen=True)
class Failure:
    """Where the forward pass stopped."""

    module: str  # empty for the model itself
    type: str
    inputs: list[Shape]
    operation: str | None
    operands: list[Shape]
    error: str
    file: str | None  # the innermost line outside PyTorch
    line: int | None


def spelled(shapes: list[Shape], times: str = "x", most: int = 2) -> str:
    """`1x8x768, 1x8`."""
    words = [times.join(map(str, shape)) or "scalar" for shape in shapes[:most]]
    return ", ".join(words) + f", +{len(shapes) - most}" * (len(shapes) > most)
