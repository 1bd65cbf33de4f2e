"""The structure as the rows of a table, as a text tree, and in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len

from tunefork.diagnosis.structure.steps import Failure, Shape, State, Step, spelled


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


def tree_lines(rows: Sequence[Row], *, ascii_only: bool = False) -> list[list[str]]:
    """A heading and a line for each row, as cells that are padded already: guides, name, type, figures, notes."""
    through, branch, corner = ("| ", "|-", "`-") if ascii_only else ("│ ", "├ ", "└ ")
    guides: list[str] = []
    goes_on: set[int] = set()  # the depths at which another row follows under the same parent
    for row in reversed(rows):
        above = "".join(through if depth in goes_on else "  " for depth in range(1, row.depth))
        guides.append(above + (branch if row.depth in goes_on else corner) * bool(row.depth))
        goes_on = {depth for depth in goes_on if depth < row.depth} | {row.depth}
    table = [["", "module", "", "input", "output", "parameters", ""]]
    for guide, row in zip(reversed(guides), rows, strict=True):
        kind = " ".join(filter(None, [row.type, f"x {row.repeats}" * (row.repeats > 1)]))
        shapes = [spelled(list(dict.fromkeys(each)), most=1) for each in (row.inputs, row.outputs)]
        count = f"{row.parameters:,}" if row.parameters else ""
        table.append([guide, row.label + " " * bool(row.label), kind, *shapes, count, ", ".join(row.notes)])
    names = max(cell_len("".join(cells[:3])) for cells in table)
    inputs, outputs, counts = (max(len(cells[column]) for cells in table) for column in (3, 4, 5))
    lines = []
    for guide, name, kind, given, made, count, notes in table:
        figures = f"  {given:{inputs}}  {made:{outputs}}  {count:>{counts}}"
        lines.append([guide, name, kind + " " * (names - cell_len(guide + name + kind)), figures, f"  {notes}"])
    return lines


def totals(parameters: int, trainable: int, tied: int) -> str:
    """`tied` counts the parameters that have several names."""
    if not parameters:
        return "No parameters"
    state = {0: "all frozen", parameters: "all trainable"}.get(trainable)
    state = state or f"{trainable:,} trainable and {parameters - trainable:,} frozen"
    return f"{parameters:,} parameters, {state}" + f"; {tied:,} are tied and count once" * bool(tied)


def failure_lines(failure: Failure) -> list[str]:
    place = f"{failure.module} ({failure.type})" if failure.module else failure.type
    lines = [f"The forward pass failed in {place}, which was given {spelled(failure.inputs, most=6) or 'no tensor'}."]
    if failure.operation:
        lines.append(f"Its {failure.operation} was given {spelled(failure.operands, most=6) or 'no tensor'}.")
    lines.append(failure.error)
    return lines + [f"It happened at {failure.file}, line {failure.line}."] * bool(failure.file)
