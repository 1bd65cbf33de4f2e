"""Where a model runs, and in which precision."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

ACCELERATORS = ("cuda", "xpu", "mps")  # best first; ROCm builds of PyTorch answer as cuda


@dataclass(frozen=True)
class Compute:
    """A device and the type of its matrix products. Weights, residuals and losses stay in fp32 either way."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def batch_tokens(self) -> int:
        """Tokens a forward pass: enough for efficient matrix products, and on a CPU few enough to stay in cache."""
        return 1024 if self.on_cpu else 16384

    def autocast(self) -> AbstractContextManager[Any]:
        """For plain `transformers` forward passes. The fast paths cast for themselves."""
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)

    def __str__(self) -> str:
        return f"{self.device} in {'fp32' if self.dtype == torch.float32 else 'bf16'}"


def device(name: str = "auto") -> torch.device:
    """The device that the commands would use for `--device name`."""
    if name == "auto":
        return next((torch.device(kind) for kind in ACCELERATORS if _count(kind) and _works(kind)), torch.device("cpu"))
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(rf"({'|'.join(ACCELERATORS)})(?::(\d+))?", name)
    if not match:
        raise TuneforkError(f"unknown device {name!r}", "Use auto, cpu, cuda[:N], mps or xpu[:N].")
    found = _count(match[1])
    if int(match[2] or 0) >= found:
        raise TuneforkError(
            f"device {name!r} is not available",
            f"PyTorch {torch.__version__} sees {found or 'no'} {match[1]} device{'' if found == 1 else 's'} here.",
            "Install a PyTorch build and a driver for it, or use --device auto.",
        )
    return torch.device(name)


def choose_compute(name: str, precision: str, *models: object) -> Compute:
    """Resolve `--device` and `--precision`. Under `auto`, a model that is already loaded decides the device."""
    loaded = [model for model in models if isinstance(model, torch.nn.Module)]
    chosen = next(loaded[0].parameters()).device if loaded and name == "auto" else device(str(name))
    native = precision != "fp32" and _has_bf16(chosen)
    if precision == "bf16" and not native:
        warn(f"{chosen} has no bf16 instructions, so --precision bf16 is likely to be slower than fp32")
    return Compute(chosen, torch.bfloat16 if native or precision == "bf16" else torch.float32)


def _count(kind: str) -> int:
    backend = getattr(torch, kind)
    available = torch.backends.mps.is_available() if kind == "mps" else backend.is_available()
    return backend.device_count() if available else 0


def _works(kind: str) -> bool:
    try:
        ones = torch.ones(2, 2, device=kind)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        warn(f"passing over {kind}, which fails on a small matrix product: {str(error).splitlines()[0]}")
        return False
    return True


def _has_bf16(chosen: torch.device) -> bool:
    if chosen.type == "cuda":
        return torch.cuda.get_device_capability(chosen)[0] >= 8 and torch.cuda.is_bf16_supported()
    if chosen.type == "cpu":
        probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")  # private, and missing in older versions
        return any(getattr(torch.cpu, probe, bool)() for probe in probes)
    return chosen.type == "xpu" and torch.xpu.is_bf16_supported()
