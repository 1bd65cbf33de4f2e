"""`inspect`: builds a model and records one forward pass. `report.structure.result` draws what it finds."""

import copy
import itertools
import sys
import traceback
from contextlib import ExitStack, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from tunefork.diagnosis.structure.example_inputs import Call, argument_names, call_for, call_with_ids
from tunefork.diagnosis.structure.folding import fold, merge_operations
from tunefork.diagnosis.structure.hollow import Weightless, all_generators_kept, hollow_out, untouched
from tunefork.diagnosis.structure.keras_models import as_module
from tunefork.diagnosis.structure.recording import Recorder
from tunefork.diagnosis.structure.steps import Failure, Parts, Step
from tunefork.diagnosis.unregistered import with_unregistered
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.errors import TuneforkError, visible
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import blaming, error_text, is_keras, load_function, names_a_function


class InspectOptions(Options):
    model: Any
    inputs: Any
    prompt: str | None
    tokenizer: Any
    depth: int | None
    out: str | PathLike[str] | None


def run(options: InspectOptions) -> tuple[Step, Failure | None]:
    """Return the model as a tree of steps, and where its forward pass failed if it did."""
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

    with all_generators_kept(), ExitStack() as stack:
        module, example = _model_of(model)
        inputs = options.inputs if has_inputs else example
        if is_keras(module) and prompt is None:
            module, call = stack.enter_context(as_module(module, inputs))
        elif prompt is None:
            call = call_for(module, inputs)
        else:
            call = call_with_ids(module, _ids_of(prompt, module, model if tokenizer is None else tokenizer))
        root, failure = (Parts(module).unrun(module, "", "not run"), None) if call is None else _record(module, call)
    fold(root)
    if call is None:
        note("Without example inputs there are no shapes and no arrows. Give some, as in --inputs 1x3x224x224.")
    return root, failure


def _model_of(source: Any) -> tuple[nn.Module, Any]:
    """The model, and its example inputs where the source has some."""
    if _is_model(source):
        return _unwrapped(source), None
    if names_a_function(source):
        return _from_file(source)
    if not isinstance(source, str | PathLike) and not hasattr(source, "to_json_string"):
        raise TuneforkError(
            f"the model is a {type(source).__name__}", "Give an nn.Module, a Hub name, a folder or FILE.py:NAME."
        )
    from tunefork.diagnosis.structure.saved import saved_model  # it imports `transformers`, unlike a plain module

    return saved_model(source)


def _ids_of(text: str, model: nn.Module, source: Any) -> list[int]:
    """Tokenize `text`. `source` is a tokenizer, or what the model came from."""
    from tunefork.models.loading.tokenizer_files import load_tokenizer

    if _is_model(source) or names_a_function(source):
        source = getattr(model, "name_or_path", "")
        if not source:
            raise TuneforkError("the model does not say which tokenizer reads --prompt", "Name one with --tokenizer.")
    return load_tokenizer(source, getattr(model, "config", None))(text, verbose=False)["input_ids"]


def _from_file(source: str) -> tuple[nn.Module, Any]:
    found: Any = load_function(source)
    if not _is_model(found):
        with blaming(f"calling {source}"):
            found = found()
    model, inputs = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
    if not _is_model(model):
        raise TuneforkError(
            f"{source} gave a {type(model).__name__}, not an nn.Module",
            "Name a module, a class, or a function that returns a module or (module, example inputs).",
        )
    return _unwrapped(model), inputs


def _is_model(thing: object) -> bool:
    return isinstance(thing, nn.Module) or is_keras(thing)


def _unwrapped(model: nn.Module) -> nn.Module:
    """Without `torch.compile`, which would compile the recording, and the wrappers that talk to other devices."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(inner) if (inner := getattr(model, "_modules", {}).get("_orig_mod")) is not None else model


def _record(model: nn.Module, call: Call) -> tuple[Step, Failure | None]:
    """Run the model once. Return its steps, and where it failed if it did."""
    whole = with_unregistered(model)
    if any(map(is_lazy, itertools.chain(whole.parameters(), whole.buffers()))):
        whole = with_unregistered(model := _with_weights_made(model, call))
    with torch.no_grad(), untouched(whole):
        for module in whole.modules():
            module.training = False  # batch norm then takes a batch of one, and no layer is dropped
        weightless = hollow_out(whole)
        recorder = Recorder(model, parts := Parts(model))
        with Weightless() if weightless else nullcontext():
            error = recorder.run(*call.copied(), argument_names(model))
        parts.add_uncalled(recorder.calls, recorder.read)
    failure = None if error is None else _failure(error, [*recorder.failures[error], recorder.root])
    merge_operations(recorder.root)
    return recorder.root, failure


def _with_weights_made(model: nn.Module, call: Call) -> nn.Module:
    """Lazy layers get their weights in their first pass, so a copy takes that pass."""
    lazy: list[Any] = [buffer for buffer in with_unregistered(model).buffers() if is_lazy(buffer)]  # uncopyable
    model = copy.deepcopy(model, {id(each): type(each)(device=each.device, dtype=each.dtype) for each in lazy}).eval()
    args, kwargs = call.copied()
    with torch.no_grad(), suppress(Exception):  # the recorded pass will meet the same error, and report it
        model(*args, **kwargs)
    return model


def _failure(error: Exception, steps: list[Step]) -> Failure:
    """`steps` are those that the error passed through, from the innermost to the model."""
    module = next(step for step in steps if step.kind == "module")
    operation = steps[0] if steps[0].kind == "operation" else None
    ours = [Path(torch.__file__).parent, Path(__file__).parents[1]]
    ours += map(Path, getattr(sys.modules.get("keras"), "__path__", ()))
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, ours))]
    return Failure(
        module=module.name,
        type=module.type,
        inputs=module.inputs,
        operation=operation.operations[0] if operation else None,
        operands=operation.inputs if operation else [],
        error=visible(" ".join(error_text(error).split())),
        file=theirs[-1].filename if theirs else None,
        line=theirs[-1].lineno if theirs else None,
    )
