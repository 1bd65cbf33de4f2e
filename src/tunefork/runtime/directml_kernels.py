"""The operators that tunefork's jobs need and DirectML lacks, written with those that it has.

Left alone, torch-directml would copy their inputs to the CPU and the result back, with a warning. Once registered
here they serve PyTorch's own code too: the backward pass of `index_select`, and AdamW.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


@functools.cache
def register() -> Any:
    """Call it after torch-directml is imported. An operator that the plug-in has stays the plug-in's."""
    library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does
    for name, kernel in _KERNELS.items():
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "PrivateUse1"):
            library.impl(name, kernel, "PrivateUse1")
    return library


def _index_add(start: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor) -> Tensor:
    """The gradient of an embedding is a sum by index, and one that must get repeated indices right."""
    if not index.numel():
        return out.copy_(start)
    if start.dtype != torch.float32 or not start.ndim:
        return out.copy_(start.cpu().index_add(dim, index.cpu(), source.cpu(), alpha=alpha))
    rows = source.movedim(dim, 0)
    flat = rows.reshape(len(rows), -1).contiguous()
    sums = torch.ops.aten.embedding_dense_backward(flat, index.reshape(-1), start.shape[dim], -1, False)
    return torch.add(start, sums.reshape(-1, *rows.shape[1:]).movedim(0, dim), alpha=alpha, out=out)


def _lerp(start: Tensor, end: Tensor, weight: float, *, out: Tensor) -> Tensor:
    return torch.add(start, end - start, alpha=weight, out=out)


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    rolled = x
    for shift, dim in zip(shifts, dims, strict=True):
        if x.numel() and (cut := -shift % x.shape[dim]):
            rolled = torch.cat([rolled.narrow(dim, cut, x.shape[dim] - cut), rolled.narrow(dim, 0, cut)], dim)
    return x.clone() if rolled is x else rolled


_KERNELS: dict[str, Any] = {"index_add.out": _index_add, "lerp.Scalar_out": _lerp, "roll": _roll}
