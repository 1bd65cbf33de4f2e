"""One look at a model: run it once, and give its steps, and where it failed if it did."""

import copy
import itertools
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from tunefork.diagnosis.structure.example_inputs import Call, argument_names
from tunefork.diagnosis.structure.folding import fold
from tunefork.diagnosis.structure.hollow import Weightless, hollow_out
from tunefork.diagnosis.structure.merging import merge_operations
from tunefork.diagnosis.structure.parts import Parts
from tunefork.diagnosis.structure.recording import Recorder
from tunefork.diagnosis.structure.steps import Failure, Step
from tunefork.diagnosis.structure.untouched import untouched
from tunefork.runtime.errors import visible


class Survey(NamedTuple):
    root: Step
    failure: Failure | None


def survey(model: nn.Module, call: Call | None) -> Survey:
    """Without a `call`, the modules have no shapes and no arrows."""
    if call is None:
        root = Parts(model).unrun(model, "", "not run")
        fold(root)
        return Survey(root, None)
    if any(map(is_lazy, itertools.chain(model.parameters(), model.buffers()))):
        model = _with_weights_made(model, call)
    with torch.no_grad(), untouched(model):
        for module in model.modules():
            module.training = False  # batch norm then takes a batch of one, and no layer is dropped
        weightless = hollow_out(model)
        recorder = Recorder(model, parts := Parts(model))
        with Weightless() if weightless else nullcontext():
            error = recorder.run(*call.copied(), argument_names(model))
        parts.add_uncalled(recorder.calls, recorder.read)
    failure = None if error is None else _failure(error, [*recorder.failures[error], recorder.root])
    merge_operations(recorder.root)
    fold(recorder.root)
    return Survey(recorder.root, failure)


def _with_weights_made(model: nn.Module, call: Call) -> nn.Module:
    """Lazy layers get their weights in their first pass, so a copy takes that pass."""
    lazy: list[Any] = [buffer for buffer in model.buffers() if is_lazy(buffer)]  # these cannot copy themselves
    model = copy.deepcopy(model, {id(each): type(each)(device=each.device, dtype=each.dtype) for each in lazy}).eval()
    args, kwargs = call.copied()
    with torch.no_grad(), suppress(Exception):  # the recorded pass will meet the same error, and report it
        model(*args, **kwargs)
    return model


def _failure(error: Exception, steps: list[Step]) -> Failure:
    """`steps` are those that the error passed through, from the innermost to the model."""
    module = next(step for step in steps if step.kind == "module")
    operation = steps[0] if steps[0].kind == "operation" else None
    ours = [Path(torch.__file__).parent, Path(__file__).parents[2]]
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, ours))]
    return Failure(
        module=module.name,
        type=module.type,
        inputs=module.inputs,
        operation=operation.operations[0] if operation else None,
        operands=operation.inputs if operation else [],
        error=visible(f"{type(error).__name__}: {' '.join(str(error).split())}"),
        file=theirs[-1].filename if theirs else None,
        line=theirs[-1].lineno if theirs else None,
    )
