"""Which accelerators this machine has, what they are called, and the operators that DirectML lacks.

Left alone, torch-directml would run those operators on the CPU, with a warning. Once registered here, written with
the operators that it has, they serve PyTorch's own code too: the backward pass of `index_select`, and AdamW.
"""

import functools
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tunefork.runtime.device_errors import reason
from tunefork.runtime.placement import DIRECTML

ACCELERATORS = ("cuda", "xpu", "mps", "directml")  # best first; ROCm builds of PyTorch answer as cuda


@dataclass(frozen=True)
class Offer:
    devices: tuple[torch.device, ...] = ()  # by index
    default: torch.device | None = None
    why_none: str = ""
    broken: bool = False  # its software is installed and does not start


def offer(kind: str) -> Offer:
    if kind == "directml":
        return _directml()
    backend = getattr(torch, kind)
    available = torch.backends.mps.is_available() if kind == "mps" else backend.is_available()
    count = backend.device_count() if available else 0
    if not count:
        return Offer(why_none=f"PyTorch {torch.__version__} sees no {kind} device")
    return Offer(tuple(torch.device(kind, index) for index in range(count)), torch.device(kind))


def label(device: torch.device) -> str:
    """As `--device` spells it."""
    return str(device).replace(DIRECTML, "directml")


def hardware(device: torch.device) -> str:
    if device.type == DIRECTML:
        return str(import_module("torch_directml").device_name(device.index or 0)).strip("\0 ")
    if device.type in ("cuda", "xpu"):
        return getattr(torch, device.type).get_device_name(device)
    if device.type == "mps":
        return f"Apple GPU on macOS {platform.mac_ver()[0]}"
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text(encoding="utf-8", errors="replace").splitlines() if cpus.is_file() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor() or platform.machine()


def software(device: torch.device) -> str:
    """The versions that decide which kernels run."""
    versions = f"torch {torch.__version__}"
    if device.type != DIRECTML:
        return versions
    try:
        return f"{versions}, torch-directml {metadata.version('torch-directml')}"
    except metadata.PackageNotFoundError:
        return versions


def _directml() -> Offer:
    try:
        plugin = import_module("torch_directml")
        devices = tuple(plugin.device(index) for index in range(plugin.device_count()))
        default = devices[plugin.default_device()] if devices else None
    except Exception as error:  # OSError without DirectX, ImportError beside another PyTorch, and a driver's own
        if isinstance(error, ModuleNotFoundError) and error.name == "torch_directml":
            return Offer(why_none="torch-directml is not installed")
        return Offer(why_none=f"torch-directml does not start ({type(error).__name__}: {reason(error)})", broken=True)
    if not devices:
        return Offer(why_none="torch-directml finds no DirectX 12 card", broken=True)
    _register_kernels()
    return Offer(devices, default)


@functools.cache
def _register_kernels() -> Any:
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
