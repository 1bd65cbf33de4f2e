"""The result of `inspect`: a model's structure as rows and as a drawing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunefork.diagnosis.inspection import InspectOptions
from tunefork.diagnosis.structure.steps import Failure, Step, spelled
from tunefork.report.page import write_page
from tunefork.report.structure.drawing import draw
from tunefork.report.structure.tree import Row, failure_lines, outline, totals, tree_lines
from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import visible
from tunefork.runtime.user_code import describe


@dataclass(frozen=True)
class InspectResult:
    """`print` gives the tree, and a notebook shows the drawing."""

    model: str
    parameters: int
    trainable: int
    frozen: int
    tied: list[tuple[str, ...]]  # the names of each parameter that has several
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
    summary = totals(root.parameters, root.trainable, sum(weight.size for weight in tied))
    caption = [name] * (name != root.type) + [summary]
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
        modules=rows,
        failure=failure,
        summary=summary,
        svg=drawing,
    )
