from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Inputs, Location, Model, ModelConfig, Tokenizer
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.report.structure.result import InspectResult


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
    from tunefork.diagnosis import inspection
    from tunefork.report.structure.result import present

    options = inspection.InspectOptions(model, inputs, prompt=prompt, tokenizer=tokenizer, depth=depth, out=out)
    return present(*inspection.run(options), options)
