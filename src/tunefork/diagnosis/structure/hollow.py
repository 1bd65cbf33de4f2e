"""Running a model that has no weights.

On the meta device alone, a model stops at its first `if mask.all()` or `.item()`. So here every tensor is a real one
on the CPU, but a large weight is one zero seen through strides of 0. Only the operations that read such a weight go
to the meta device, for the shape of their result, and give zeros.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tunefork.diagnosis.structure.tensors import tensors_in, with_tensors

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
