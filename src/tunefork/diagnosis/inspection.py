"""`inspect`: builds a model and records one forward pass. `report.structure.result` draws what it finds."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tunefork.diagnosis.structure.building import ids_of, model_of
from tunefork.diagnosis.structure.example_inputs import call_for, call_with_ids
from tunefork.diagnosis.structure.steps import Failure, Step
from tunefork.diagnosis.structure.survey import survey
from tunefork.diagnosis.structure.untouched import all_generators_kept
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.errors import TuneforkError, visible
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe


@dataclass(frozen=True)
class InspectOptions(Options):
    model: Any
    inputs: Any
    prompt: str | None
    tokenizer: Any
    depth: int | None
    out: str | PathLike[str] | None


@dataclass(frozen=True)
class Structure:
    name: str
    root: Step
    failure: Failure | None


def run(options: InspectOptions) -> Structure:
    model, prompt, tokenizer = options.model, options.prompt, options.tokenizer
    if options.out is not None:
        check_writable(Path(options.out))
        if Path(options.out).suffix.lower() not in (".svg", ".html", ".htm"):
            raise TuneforkError(f"--out is {options.out}", "End its name with .svg or .html.")
    has_inputs = not (isinstance(options.inputs, list | tuple) and not options.inputs)
    if prompt is not None and has_inputs:
        raise TuneforkError("--prompt and --inputs were both given", "Each is the whole example input. Give one.")
    if tokenizer is not None and prompt is None:
        raise TuneforkError("--tokenizer was given without --prompt", "It only reads the prompt. Give both or neither.")

    with all_generators_kept():
        module, example = model_of(model)
        if prompt is None:
            call = call_for(module, options.inputs if has_inputs else example)
        else:
            call = call_with_ids(module, ids_of(prompt, module, model if tokenizer is None else tokenizer))
        root, failure = survey(module, call)
    if call is None:
        note("Without example inputs there are no shapes and no arrows. Give some, as in --inputs 1x3x224x224.")
    return Structure(visible(describe(model)), root, failure)
