"""Where a model runs, and in which precision."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from tunefork.runtime import backends, int8
from tunefork.runtime.backends import ACCELERATORS, label
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.options import Inference
from tunefork.runtime.placement import DIRECTML, supports
from tunefork.runtime.progress import note, warn
from tunefork.runtime.self_check import known_problem, last_verdict

PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.int8: "int8"}
INSTALL_DIRECTML = 'Install it with pip install ".[directml]" on Python 3.11 or 3.12, and update the graphics driver.'
_INSTINCT = ("gfx908", "gfx90a", "gfx94", "gfx95")  # from the MI100 on
_warn_once = functools.cache(warn)


@dataclass(frozen=True)
class Compute:
    """A device and the type of its matrix products. Weights, residuals and losses stay in fp32 either way."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    batch_rows: int | None = None  # the most sequences in a forward pass, if the user has set a limit

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def fp32(self) -> "Compute":
        """The same device in fp32. A run measures so, as the commands that will measure its saved model do."""
        return replace(self, dtype=torch.float32)

    @property
    def batch_tokens(self) -> int:
        """Tokens a forward pass: enough for efficient matrix products, and on a CPU few enough to stay in cache."""
        if self.on_cpu:
            return 1024
        return 16384 if supports(self.device, "fused_attention") else 4096

    def autocast(self) -> AbstractContextManager[Any]:
        """For plain `transformers` forward passes. The fast paths cast for themselves."""
        if self.dtype == torch.int8:
            _warn_once("--precision int8 needs a model with a fast path (docs/speed.md), so this one runs in fp32")
        return torch.autocast(self.device.type, self.dtype) if self.dtype == torch.bfloat16 else nullcontext()

    def __str__(self) -> str:
        return f"{label(self.device)} in {PRECISIONS[self.dtype]}"


def device(name: str = "auto") -> torch.device:
    """The device that the commands would use for `--device name`."""
    if name == "auto":
        return best_device()
    if re.fullmatch(r"cpu(:0)?", name):
        return torch.device("cpu")
    match = re.fullmatch(rf"({'|'.join(ACCELERATORS)})(?::([0-9]{{1,4}}))?", name.replace(DIRECTML, "directml"))
    if not match:
        raise TuneforkError(f"unknown device {name!r}", "Use auto, cpu, cuda[:N], mps, xpu[:N] or directml[:N].")
    kind, offer = match[1], backends.offer(match[1])
    if offer.default is None:
        fix = INSTALL_DIRECTML if kind == "directml" else "Install a PyTorch build and a driver for it."
        raise TuneforkError(f"device {name!r} is not available: {offer.why_none}", f"{fix} Or use --device auto.")
    if match[2] is None:
        return offer.default
    if int(match[2]) >= (count := len(offer.devices)):
        found = f"There is 1 {kind} device" if count == 1 else f"There are {count} {kind} devices"
        raise TuneforkError(f"device {name!r} is not available", f"{found}, from 0. `tunefork devices` lists them.")
    return offer.devices[int(match[2])]


@functools.cache
def best_device() -> torch.device:
    """The first accelerator that gives the right numbers, or else the CPU. It is chosen once in a process."""
    reasons = []
    for kind in ACCELERATORS:
        offer = backends.offer(kind)
        for candidate in _default_first(offer):
            if not (problem := known_problem(candidate)):
                return candidate
            warn(f"passing over {label(candidate)}: {problem}. `tunefork devices` checks it again.")
            reasons.append(f"{label(candidate)} failed its check")
        if offer.broken:
            reasons.append(offer.why_none)
    nothing = f"PyTorch {torch.__version__} sees no GPU, and torch-directml is not installed"
    note(f"using the CPU: {'; '.join(reasons) or nothing}")
    return torch.device("cpu")


def choose_compute(name: str, precision: str, *models: object) -> Compute:
    """Resolve `--device` and `--precision`. Under `auto`, a model that is already loaded decides the device."""
    loaded = [model for model in models if isinstance(model, torch.nn.Module)]
    chosen = next(loaded[0].parameters()).device if loaded and name == "auto" else device(str(name))
    if chosen.type == "cpu":
        _keep_cpu_memory_flat()
    if chosen.type == DIRECTML:
        chosen = device(str(chosen))  # a caller who imported the plug-in needs our kernels too
    if chosen.type in (*ACCELERATORS, DIRECTML) and (problem := last_verdict(chosen)):
        advice = "Use --device cpu, or update the driver and run `tunefork devices` until it passes."
        raise TuneforkError(f"{label(chosen)} failed its last check: {problem}", advice)
    return at_precision(chosen, precision)


def inference_compute(options: Inference, *models: object) -> Compute:
    """As `choose_compute`, with `--batch-size`."""
    return replace(choose_compute(options.device, options.precision, *models), batch_rows=options.batch_size)


def at_precision(chosen: torch.device, precision: str) -> Compute:
    """Resolve `--precision`. One that the device lacks gives way to fp32, which is the most exact."""
    if precision == "int8":
        if supports(chosen, "int8") and int8.usable():
            return Compute(chosen, torch.int8)
        warn(f"this PyTorch has no int8 products that tunefork can use on {label(chosen)}, so it runs in fp32")
        return Compute(chosen)
    if not supports(chosen, "bf16"):
        if precision == "bf16":
            warn(f"{label(chosen)} has no bf16, so it runs in fp32")
        return Compute(chosen)
    native = precision != "fp32" and _has_bf16(chosen)
    if precision == "bf16" and not native:
        warn(f"{chosen} has no bf16 instructions, so --precision bf16 is likely to be slower than fp32")
    return Compute(chosen, torch.bfloat16 if native or precision == "bf16" else torch.float32)


@functools.cache
def _keep_cpu_memory_flat() -> None:
    """Limit oneDNN's kernel caches, and have glibc keep freed activations. Call it before the first matrix product."""
    # Packed batches seldom repeat a shape, so the default caches of 1,024 kernels only grow, by hundreds of megabytes.
    # PyTorch has no function for this, and each new thread reads the second variable again, so they stay set.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "24")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "24")
    # glibc keeps freed memory up to twice the largest block, under 32 MB, that it has ever freed. Otherwise it hands a
    # layer's activations back to the system, and faults them in again for the next: a tenth of a small model's time.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def _default_first(offer: backends.Offer) -> Iterator[torch.device]:
    if offer.default is not None:
        yield offer.default
        yield from (other for other in offer.devices if other.index != (offer.default.index or 0))


def _has_bf16(chosen: torch.device) -> bool:
    """Whether the device has bf16 instructions. The tests answer for it, so that any machine runs both choices."""
    if forced := os.environ.get("TUNEFORK_AUTO_PRECISION"):
        return forced == "bf16"
    # PyTorch's own `is_bf16_supported` says yes to every AMD and Intel card, also where it only emulates the type.
    if chosen.type == "cuda":
        major = torch.cuda.get_device_capability(chosen)[0]
        if torch.version.hip and major == 9:  # Vega lacks it, and shares this number with the Instinct cards
            return torch.cuda.get_device_properties(chosen).gcnArchName.startswith(_INSTINCT)
        return major >= (11 if torch.version.hip else 8)  # from RDNA 3 on, and from Ampere on
    if chosen.type == "cpu":
        probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")  # private, and missing in older versions
        return any(getattr(torch.cpu, probe, bool)() for probe in probes)
    return chosen.type == "xpu" and getattr(torch.xpu.get_device_properties(chosen), "has_bfloat16_conversions", False)
