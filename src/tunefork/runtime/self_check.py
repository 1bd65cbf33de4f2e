"""Whether a device computes what the CPU does. DirectML can give wrong values and zero gradients with no error."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tunefork.runtime.atomic import write_text
from tunefork.runtime.backends import hardware, label, software
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import random_state_kept
from tunefork.runtime.probes import PROBES, Probe
from tunefork.runtime.progress import note

FORMAT_VERSION = 1
TOLERANCE = 1e-2  # of the largest value: TF32 products pass, and a wrong kernel does not
CPU = torch.device("cpu")

Outputs = Mapping[str, Tensor | None]  # "values", and gradients under any other names


@dataclass(frozen=True)
class Check:
    name: str
    problem: str = ""  # empty where it passed
    difference: float | None = None  # the largest, as a share of the largest expected value; None where it raised


def check_operators(device: torch.device) -> list[Check]:
    """Run every probe against float64 on the CPU, and remember the verdict for `known_problem`."""
    checks = [_check_probe(name, probe, device) for name, probe in PROBES.items()]
    verdicts = _read_verdicts()
    # An error may pass, as a full memory does, so it is not remembered.
    if any(check.difference is None for check in checks):
        verdicts.pop(_key(device), None)
    else:
        verdicts[_key(device)] = _first_problem(checks)
    if device != CPU:
        with suppress(OSError, RuntimeError, TuneforkError):  # with no place to write, the check just runs each time
            write_text(_verdicts_file(), json.dumps({"format_version": FORMAT_VERSION, "verdicts": verdicts}, indent=1))
    return checks


def known_problem(device: torch.device) -> str:
    """Why `auto` must pass over `device`, if it must. The probes run once for each device and set of versions."""
    try:
        with torch.inference_mode(False):
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
        if (verdict := last_verdict(device)) is not None:
            return verdict
    except (RuntimeError, UnicodeDecodeError) as error:
        return f"a small matrix product fails: {reason(error)}"
    note(f"checking {label(device)} against the CPU")
    return _first_problem(check_operators(device))


def last_verdict(device: torch.device) -> str | None:
    """What was wrong at its last check, which may be nothing. None if it has had none with these versions."""
    return _read_verdicts().get(_key(device))


def compare(name: str, expected: Outputs, run: Callable[[], Outputs]) -> Check:
    try:
        found = {key: None if value is None else value.detach().cpu() for key, value in run().items()}
    except Exception as error:  # whatever a driver raises
        return Check(name, f"fails: {reason(error)}")
    differences = {key: _difference(found[key], value.detach()) for key, value in expected.items() if value is not None}
    worst = max(differences.values())
    if worst <= TOLERANCE:
        return Check(name, "", worst)
    if differences["values"] > TOLERANCE:
        return Check(name, "gives wrong values", worst)
    wrong = [found[key] for key, difference in differences.items() if difference > TOLERANCE]
    all_zero = all(gradient is None or not gradient.any() for gradient in wrong)
    return Check(name, "gives gradients that are all zero" if all_zero else "gives wrong gradients", worst)


@contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """A check gets gradients whatever mode its caller is in, and leaves the caller's random state as it was."""
    with torch.inference_mode(False), torch.enable_grad(), random_state_kept(device):
        yield


def _check_probe(name: str, probe: Probe, device: torch.device) -> Check:
    def run(place: torch.device, dtype: torch.dtype) -> Outputs:
        numbers = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device=CPU)
        x, y = (part.to(dtype).to(place).requires_grad_() for part in numbers)
        values = probe(x, y, torch.tensor([3, 0, 3, 7, 1, 6, 3, 2], device=CPU).to(place))
        if values.requires_grad:
            slope = torch.linspace(-1, 2, values.numel(), dtype=dtype, device=CPU).view(values.shape)
            values.backward(slope.to(place))
        return {"values": values, "x": x.grad, "y": y.grad}

    with undisturbed(device):
        return compare(name, run(CPU, torch.float64), lambda: run(device, torch.float32))


def _difference(found: Tensor | None, expected: Tensor) -> float:
    if found is None or found.shape != expected.shape or found.is_floating_point() != expected.is_floating_point():
        return torch.inf
    if not expected.is_floating_point():
        return 0.0 if torch.equal(found, expected) else torch.inf
    gap = (found.double() - expected.double()).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).max()
    return float(gap / expected.abs().max().clamp(min=1e-3))


def _first_problem(checks: list[Check]) -> str:
    return next((f"{check.name} {check.problem}" for check in checks if check.problem), "")


def _key(device: torch.device) -> str:
    probes = hashlib.sha256("\n".join(PROBES).encode()).hexdigest()[:8]
    return f"{label(torch.device(device.type, device.index or 0))}, {hardware(device)}, {software(device)}, {probes}"


def _verdicts_file() -> Path:
    return cache_folder() / "devices.json"


def _read_verdicts() -> dict[str, str]:
    try:
        stored = json.loads(_verdicts_file().read_text(encoding="utf-8"))
        verdicts = stored["verdicts"] if stored["format_version"] == FORMAT_VERSION else {}
        return {key: verdict for key, verdict in verdicts.items() if isinstance(verdict, str)}
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError):
        return {}
