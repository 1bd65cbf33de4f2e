"""A Keras 3 model on the PyTorch back end, as a tree of plain modules.

Its layers are modules already, but Keras keeps them in lists of its own, and all their weights in one flat table.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.diagnosis.other_frameworks import KERAS_ON_TORCH
from tunefork.diagnosis.structure.example_inputs import LENGTH, Call, call_for
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import blaming


class _Twin(nn.Module):
    """Stands for a layer, with its weights and the twins of its layers. A layer of Keras's own is not opened."""

    def __init__(self, layer: Any, twins: dict[Any, "_Twin"]) -> None:
        super().__init__()
        twins[layer], self.original_name, self.run = self, type(layer).__name__, layer.forward
        is_open = hasattr(layer, "layers") or not type(layer).__module__.startswith("keras.")
        for inner in layer._flatten_layers(include_self=False, recursive=False) if is_open else ():
            if inner is not getattr(layer, "_functional", None) and type(inner).__name__ != "InputLayer":
                self._modules[inner.name] = twins.get(inner) or _Twin(inner, twins)
        below = set(map(id, self.parameters()))
        for weight in layer.weights:
            if id(weight.value) not in below:
                name = weight.name if weight.name not in self._parameters else weight.path
                self._parameters[name] = weight.value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


@contextmanager
def as_module(model: Any, inputs: Any) -> Iterator[tuple[nn.Module, Call | None]]:
    """Yield the twin of `model` and its call. Within the block, each layer runs by way of its twin."""
    if not isinstance(model, nn.Module):
        raise TuneforkError(
            f"the model is a Keras {type(model).__name__} on another back end, and inspect follows only PyTorch",
            KERAS_ON_TORCH,
            "A model that was saved as .keras loads on any back end. Or draw it with keras.utils.plot_model.",
        )
    structure: Any = getattr(model, "input", None)
    takes_a_dict = isinstance(structure, dict)
    declared = structure if takes_a_dict else {one.name: one for one in getattr(model, "inputs", None) or ()}
    if isinstance(inputs, dict) and not declared:
        inputs = (inputs,)
    call = _usual_call(declared) if inputs is None else call_for(model, _as_tensors(inputs))

    def run(*args: Any, **kwargs: Any) -> Any:
        """Keras takes all the inputs that a model has declared as one argument."""
        values = [*args, *(kwargs.pop(name) for name in declared if name in kwargs)]
        if len(values) == len(declared) and (takes_a_dict or len(values) > 1):
            return model(dict(zip(declared, values, strict=True)) if takes_a_dict else values, **kwargs)
        return model(*values, **kwargs)

    if call is not None and not model.built:
        with blaming("building the model"), torch.no_grad():
            run(*call.args, **call.kwargs)
    twins: dict[Any, _Twin] = {}
    root = _Twin(model, twins)
    root.run = run
    with ExitStack() as stack:
        for layer in twins.keys() - {model}:
            vars(layer)["forward"] = twins[layer].__call__
            stack.callback(vars(layer).pop, "forward")
        yield root, call


def _as_tensors(inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return {name: _as_tensors(value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        return [_as_tensors(value) for value in inputs]
    return torch.tensor(inputs) if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf" else inputs


def _usual_call(declared: dict[str, Any]) -> Call | None:
    """Ones in the shapes that the model has declared, as a batch of one row."""
    if not declared or not all(hasattr(torch, one.dtype) for one in declared.values()):
        return None
    tensors: dict[str, Tensor] = {}
    for name, one in declared.items():
        sizes = [size or (LENGTH if axis else 1) for axis, size in enumerate(one.shape)]
        tensors[name] = torch.ones(sizes, dtype=getattr(torch, one.dtype))
    return Call((), tensors)
