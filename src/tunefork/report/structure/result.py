"""The result of `inspect`: a model's structure as rows, as a text tree, in words and as a drawing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.cells import cell_len

from tunefork.diagnosis import unregistered
from tunefork.diagnosis.inspection import InspectOptions
from tunefork.diagnosis.structure.steps import Failure, Shape, State, Step, spelled
from tunefork.report.page import write_page
from tunefork.report.structure.drawing import draw
from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import listing, visible
from tunefork.runtime.user_code import describe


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


def totals(root: Step, tied: int) -> list[str]:
    """Lines that count the parameters. `tied` is the count of those that have several names."""
    parameters, trainable, hidden = root.parameters, root.trainable, root.unregistered
    state = {0: "all frozen", parameters: "all trainable"}.get(trainable)
    state = state or f"{trainable:,} trainable and {parameters - trainable:,} frozen"
    ties = f"; {tied:,} are tied and count once" if tied else ""
    lines = [f"{parameters:,} parameters, {state}{ties}"] if parameters else []
    if hidden:
        count = f"{sum(hidden.values()):,} {'more' if parameters else 'parameters'}"
        lines += [f"{count} are unregistered, in {listing(hidden, most=3)}", unregistered.CAUSE, unregistered.FIX]
    return lines or ["No parameters"]


def failure_lines(failure: Failure) -> list[str]:
    place = f"{failure.module} ({failure.type})" if failure.module else failure.type
    lines = [f"The forward pass failed in {place}, which was given {spelled(failure.inputs, most=6) or 'no tensor'}."]
    if failure.operation:
        lines.append(f"Its {failure.operation} was given {spelled(failure.operands, most=6) or 'no tensor'}.")
    lines.append(failure.error)
    return lines + [f"It happened at {failure.file}, line {failure.line}."] * bool(failure.file)


@dataclass(frozen=True)
class InspectResult:
    """`print` gives the tree, and a notebook shows the drawing."""

    model: str
    parameters: int
    trainable: int
    frozen: int
    tied: list[tuple[str, ...]]  # the names of each parameter that has several
    unregistered: list[str]  # layers and parameters in a plain list or dict, which none of the counts includes
    modules: Sequence[Row]
    failure: Failure | None
    summary: str = field(repr=False)
    svg: str = field(repr=False)

    @property
    def failed(self) -> bool:
        return self.failure is not None

    def __str__(self) -> str:
        lines = ["".join(cells).rstrip() for cells in tree_lines(self.modules)]
        return "\n".join([*lines, self.summary, *(failure_lines(self.failure) if self.failure else [])])

    def _repr_svg_(self) -> str:
        return self.svg


def present(root: Step, failure: Failure | None, options: InspectOptions) -> InspectResult:
    """Draw the structure, and write the drawing or its page to `options.out`."""
    name = visible(describe(options.model))
    path = None if options.out is None else Path(options.out)
    rows = list(outline(root, options.depth))
    tied = sorted((weight for weight in root.weights if len(weight.names) > 1), key=lambda weight: weight.names)
    summary = totals(root, sum(weight.size for weight in tied))
    caption = [name] * (name != root.type) + summary[: 1 + bool(root.parameters and root.unregistered)]
    drawing = draw(root, options.depth, root.type, caption, failure_lines(failure) if failure else [])
    if path is not None and path.suffix.lower() == ".svg":
        write_text(path, drawing)
    elif path is not None:
        write_page(path, "structure.html", title=name, drawing=drawing, rows=rows, spelled=spelled)
    return InspectResult(
        model=name,
        parameters=root.parameters,
        trainable=root.trainable,
        frozen=root.parameters - root.trainable,
        tied=[weight.names for weight in tied],
        unregistered=list(root.unregistered),
        modules=rows,
        failure=failure,
        summary="\n".join(summary),
        svg=drawing,
    )
