"""Whether a device computes what the CPU does. DirectML can give wrong values and zero gradients with no error."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.runtime.atomic import write_text
from tunefork.runtime.backends import hardware, label, software
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import adamw, random_state_kept
from tunefork.runtime.progress import note

Probe = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes two float matrices [8, 16] that require gradients, and ids [8] from 0 to 7, some of them repeated."""
FORMAT_VERSION = 1
TOLERANCE = 1e-2  # of the largest value: TF32 products pass, and a wrong kernel does not
CPU = torch.device("cpu")

Outputs = Mapping[str, Tensor | None]  # "values", and gradients under any other names


def _attention(x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
    query, key, value = (part.view(2, 4, 2, 8).transpose(1, 2) for part in (x, y, x * y))  # [rows, heads, length, size]
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=mask is None)


def _cache(x: Tensor, y: Tensor, ids: Tensor) -> Tensor:
    """Writes through views and by index, as decoding makes them."""
    store = x.new_zeros(4, 2, 3, 8)
    store[:, :, :2] = x.detach().view(4, 2, 2, 8)
    store[:, :, :3][:, :, -1] = y.detach()[:4].view(4, 2, 8)
    first = torch.arange(2, device=ids.device)
    store[first, :, :2] = store[first + 2, :, :2]
    return store


def _dropout(x: Tensor, y: Tensor, ids: Tensor) -> Tensor:
    """Whichever values it drops, it must drop some, scale the others, and do the same to the gradient."""
    ones = torch.ones_like(x).requires_grad_()
    dropped = F.dropout(ones, 0.5)
    (slope,) = torch.autograd.grad(dropped.sum(), ones)
    return torch.stack([dropped.min(), dropped.max(), (slope - dropped).abs().max()]).detach()


def _steps(x: Tensor, y: Tensor, ids: Tensor) -> Tensor:
    weight = x.detach().clone().requires_grad_()
    optimizer = adamw([{"params": [weight], "lr": 0.1}])
    for slope in (y.detach(), x.detach()):
        weight.grad = slope / torch.stack(torch._foreach_norm([slope])).norm()
        torch._foreach_mul_([weight.grad], 0.5)
        optimizer.step()
    return (weight - x).detach()


PROBES: dict[str, Probe] = {
    "matrix product": lambda x, y, ids: x @ y.t(),
    "linear": lambda x, y, ids: F.linear(x, y, y[:, 0]),
    "embedding": lambda x, y, ids: F.embedding(ids, x),
    "layer norm": lambda x, y, ids: F.layer_norm(x, [16], y[0], y[1]),
    "RMS norm": lambda x, y, ids: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
    "GELU": lambda x, y, ids: F.gelu(x) + F.gelu(y, approximate="tanh"),
    "SiLU and ReLU": lambda x, y, ids: F.silu(x) + y.relu(),
    "recurrent gates": lambda x, y, ids: x.chunk(2, 1)[1].sigmoid() * y.chunk(2, 1)[0].tanh(),
    "rotary positions": lambda x, y, ids: torch.addcmul(x * y.cos(), x.roll(8, -1), y.sin()),
    "causal attention": lambda x, y, ids: _attention(x, y),
    "padded attention": lambda x, y, ids: _attention(x, y, (ids < 6).view(2, 1, 1, 4)),
    "masked softmax": lambda x, y, ids: x.t().masked_fill(ids > 5, -torch.inf).softmax(-1),
    "loss of each token": lambda x, y, ids: x.log_softmax(-1).gather(1, ids[:, None]),
    "choice by mask": lambda x, y, ids: x.where(y > 0, 0) + y * (x > 0).to(x.dtype),
    "cosine similarity": lambda x, y, ids: F.normalize(x, dim=1) @ F.normalize(y, dim=1).t(),
    "rows by index": lambda x, y, ids: x.index_select(0, ids),
    "sum by index": lambda x, y, ids: torch.zeros_like(x).index_add(0, ids, y),
    "join and split": lambda x, y, ids: torch.stack(torch.cat([x, y], 1).unflatten(1, (2, -1)).unbind(1)),
    "maximum": lambda x, y, ids: x.max(1).values + y.clamp(min=0).sum(1),
    "sort and running sum": lambda x, y, ids: x.detach().sort(descending=True).values.cumsum(1),
    "top-k": lambda x, y, ids: torch.cat([x.topk(3).indices, y.argmax(1, keepdim=True)], 1),
    "index arithmetic": lambda x, y, ids: (ids.cumsum(0) * 70_001 * (ids > 1))[ids].repeat_interleave(2),
    "counting": lambda x, y, ids: torch.cat([(x > 0).sum(1), (ids > 2).nonzero().squeeze(1), ids[ids > 2]]),
    "cache writes": _cache,
    "dropout": _dropout,
    "AdamW": _steps,
}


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
