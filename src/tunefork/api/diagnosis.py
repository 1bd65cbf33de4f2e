"""The commands that examine a model, a training script or the machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Inputs, Location, Model, ModelConfig, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.diagnosis.findings import TraceResult

if TYPE_CHECKING:
    from tunefork.diagnosis.devices import DevicesResult
    from tunefork.diagnosis.doctor import DoctorResult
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


@command
def doctor(
    data: Data | None = None,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    ids: str | None = None,
    label: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    config: Location | None = None,
) -> DoctorResult:
    """Check whether a model, its tokenizer and your data fit together.

    Args:
        data: Texts or rows of token ids, with or without labels. Without it, only model and tokenizer are checked.
    """
    from tunefork.diagnosis import doctor as job

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    options = job.DoctorOptions(
        data, model, tokenizer, text=text, ids=ids, label=label, limit=limit, reading=reading, device=device
    )
    return job.run(options)


@command
def trace(script: Location, args: Words = (), *, steps: int = 3, config: Location | None = None) -> TraceResult:
    """Run a PyTorch script, and name the line that cuts its gradients.

    Args:
        script: A Python file. It runs unchanged, as under `python SCRIPT`.
        args: The script's own arguments: everything after SCRIPT.
        steps: Stop the script after this many optimizer steps. 0 lets it finish.
    """
    from tunefork.diagnosis.gradients import script as job

    return job.run(job.TraceOptions(script, args, steps))


@command
def devices(*, config: Location | None = None) -> DevicesResult:
    """List the devices, check the numbers of each against the CPU, and measure their speed."""
    from tunefork.diagnosis import devices as job

    return job.run()
