"""Which accelerators this machine has, and what they are called."""

import platform
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

import torch

from tunefork.runtime import directml_kernels
from tunefork.runtime.capabilities import DIRECTML
from tunefork.runtime.device_errors import reason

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
    directml_kernels.register()
    return Offer(devices, default)
