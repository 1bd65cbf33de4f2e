"""Running a model without changing it or the random state, and running one that has no weights.

On the meta device alone, a model stops at its first `if mask.all()` or `.item()`. So in a hollow one all tensors are
on the CPU, but a large weight is one zero seen through strides of 0. Only the operations that read such a weight go
to the meta device, for the shape of their result, and give zeros.
"""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from tunefork.diagnosis.structure.steps import tensors_in, with_tensors

_LARGE = 2**14  # elements


def hollow_out(model: nn.Module) -> bool:
    """Put zeros in place of the model's meta tensors, keeping ties. Says whether there were any."""
    made: dict[Tensor, Tensor] = {}
    for module in model.modules():
        table: Any
        for table in (module._parameters, module._buffers, vars(module)):
            for name, value in list(table.items()):
                if isinstance(value, Tensor) and value.is_meta:
                    if value not in made:
                        zeros = _zeros(value, hollow=True)
                        is_parameter = isinstance(value, nn.Parameter)
                        made[value] = nn.Parameter(zeros, value.requires_grad) if is_parameter else zeros
                    table[name] = made[value]
    return bool(made)


class Weightless(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        given = list(tensors_in((args, kwargs)))
        if name == "__get__" or not any(map(_is_hollow, given)):  # `__get__` is `.device`, `.T` and the like
            return func(*args, **kwargs)
        if func is nn.functional.embedding:
            func(args[0], args[1][:, :1])  # the meta device would not notice an index that is out of range
        meta_args, meta_kwargs = with_tensors((args, kwargs), lambda tensor: torch.empty_like(tensor, device="meta"))
        try:
            result = func(*meta_args, **meta_kwargs)
        except (NotImplementedError, RuntimeError):
            return func(*args, **kwargs)  # it needs values, or it fails as it would with real weights
        still_a_weight = all(map(_is_hollow, given)) or name == "__getitem__"
        return with_tensors(result, lambda tensor: _zeros(tensor, hollow=still_a_weight))


def _zeros(like: Tensor, *, hollow: bool) -> Tensor:
    stored = () if hollow and like.numel() > _LARGE else like.shape
    return torch.zeros(stored, dtype=like.dtype, device="cpu").expand(like.shape)


def _is_hollow(tensor: Tensor) -> bool:
    return (
        tensor.layout == torch.strided
        and tensor.numel() > _LARGE
        and all(stride == 0 or size == 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
    )


@contextmanager
def all_generators_kept() -> Iterator[None]:
    """A user's model may draw from any generator: Python's, NumPy's, or that of any device."""
    python, numpy = random.getstate(), np.random.get_state()
    with ExitStack() as stack:
        stack.callback(random.setstate, python)
        stack.callback(np.random.set_state, numpy)
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for backend in (torch.cuda, torch.xpu):
            if backend.is_initialized():
                stack.callback(backend.set_rng_state_all, backend.get_rng_state_all())
        if torch.backends.mps.is_available():
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        yield


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has the attributes that it had, mode and hooks among them, and each buffer its values.

    All attributes go back, since a cache in a buffer may have its length in a plain number.
    """
    tables: list[Any] = [vars(module) for module in model.modules()]
    tables += [value for table in tables for value in table.values() if isinstance(value, dict | list | set)]
    contents = [copy.copy(table) for table in tables]
    buffers = [buffer for buffer in model.buffers() if not (is_lazy(buffer) or buffer.is_meta)]
    values = [(buffer, buffer.clone()) for buffer in buffers if buffer.layout == torch.strided]
    try:
        yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            if not _same(table, content):
                table.clear()
                (table.extend if isinstance(table, list) else table.update)(content)
        for buffer, value in values:
            if not torch.equal(buffer, value):
                buffer.data.copy_(value)


def _same(table: Any, content: Any) -> bool:
    if isinstance(table, dict):
        return table.keys() == content.keys() and all(table[key] is content[key] for key in table)
    return len(table) == len(content) and all(new is old for new, old in zip(table, content, strict=True))
