from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.api.arguments import Inputs, Location, Model, ModelConfig, Tokenizer
from tunefork.api.calls import command
from tunefork.runtime.atomic import check_writable, write_text
from tunefork.runtime.errors import TuneforkError, visible
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe

if TYPE_CHECKING:
    from tunefork.diagnosis.structure.outline import Row
    from tunefork.diagnosis.structure.steps import Failure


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
        from tunefork.report.structure.tree import failure_lines, tree_lines

        lines = ["".join(cells).rstrip() for cells in tree_lines(self.modules)]
        return "\n".join([*lines, self.summary, *(failure_lines(self.failure) if self.failure else [])])

    def _repr_svg_(self) -> str:
        return self.svg


@command
def inspect(
    model: Model | ModelConfig,
    inputs: Inputs = (),
    *,
    prompt: str | None = None,
    tokenizer: Tokenizer | None = None,
    depth: int | None = None,
    out: Location | None = None,
    config: Location | None = None,
) -> InspectResult:
    """Show a model's structure with shapes, as a tree or a drawing.

    Args:
        model: A Hub name, a folder or a config.json. Or FILE.py:NAME: an nn.Module, its class, or a function that
            returns it, alone or with example inputs.
        inputs: The shape of each example input, as in 1x3x224x224, 2x16:int64 or mask=2x16:bool. By default, 10 tokens
            for a language model.
        prompt: A text to use as the example input.
        depth: How many levels of modules to show. By default all in the tree, and what fits a page in the drawing.
        out: A file to write: the drawing as .svg, or as .html with the table of modules.
    """
    path = None if out is None else Path(out)
    if path is not None:
        check_writable(path)
        if path.suffix.lower() not in (".svg", ".html", ".htm"):
            raise TuneforkError(f"--out is {path}", "End its name with .svg or .html.")
    has_inputs = not (isinstance(inputs, list | tuple) and not inputs)
    if prompt is not None and has_inputs:
        raise TuneforkError("--prompt and --inputs were both given", "Each is the whole example input. Give one.")
    if tokenizer is not None and prompt is None:
        raise TuneforkError("--tokenizer was given without --prompt", "It only reads the prompt. Give both or neither.")

    from tunefork.diagnosis.structure.building import ids_of, model_of
    from tunefork.diagnosis.structure.example_inputs import call_for, call_with_ids
    from tunefork.diagnosis.structure.outline import outline
    from tunefork.diagnosis.structure.steps import spelled
    from tunefork.diagnosis.structure.survey import survey
    from tunefork.diagnosis.structure.untouched import all_generators_kept
    from tunefork.report.page import write_page
    from tunefork.report.structure.drawing import draw
    from tunefork.report.structure.tree import failure_lines, totals

    with all_generators_kept():
        module, example = model_of(model)
        if prompt is None:
            call = call_for(module, inputs if has_inputs else example)
        else:
            call = call_with_ids(module, ids_of(prompt, module, model if tokenizer is None else tokenizer))
        root, failure = survey(module, call)
    if call is None:
        note("Without example inputs there are no shapes and no arrows. Give some, as in --inputs 1x3x224x224.")
    name, rows = visible(describe(model)), list(outline(root, depth))
    tied = sorted((weight for weight in root.weights if len(weight.names) > 1), key=lambda weight: weight.names)
    summary = totals(root.parameters, root.trainable, sum(weight.size for weight in tied))
    caption = [name] * (name != root.type) + [summary]
    drawing = draw(root, depth, root.type, caption, failure_lines(failure) if failure else [])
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
