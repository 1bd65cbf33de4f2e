"""The modules of a pass as the rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tunefork.diagnosis.structure.steps import Shape, State, Step


@dataclass(frozen=True)
class Row:
    """One call of a module. A folded row counts the parameters of all its copies; the rows under it, the first's."""

    name: str
    type: str
    depth: int
    inputs: list[Shape]
    outputs: list[Shape]
    parameters: int
    trainable: int
    repeats: int
    tied_to: list[str]
    state: State
    label: str = field(repr=False)  # its name as seen from the row above
    notes: list[str] = field(repr=False)


def outline(step: Step, most: int | None, within: str = "", depth: int = 0) -> Iterator[Row]:
    shapes, counts = (step.inputs, step.outputs), (step.parameters, step.trainable, step.repeats)
    yield Row(step.name, step.type, depth, *shapes, *counts, step.tied_to, step.state, step.label(within), step.notes())
    for inner in step.steps if most is None or depth < most else ():
        if inner.kind == "module":
            yield from outline(inner, most, step.name if step.type else within, depth + 1)
