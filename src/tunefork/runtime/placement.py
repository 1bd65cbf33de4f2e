"""What must be done differently from device to device: moving a model, its optimizer, and its random state."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from tunefork.runtime.capabilities import supports

M = TypeVar("M", bound=nn.Module)


def move(model: M, device: torch.device) -> M:
    """`model.to(device)` that keeps tied weights tied. To or from DirectML, `to` gives each user its own copy."""
    users: dict[int, list[tuple[nn.Module, str]]] = {}
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            users.setdefault(id(parameter), []).append((module, name))
    model.to(device)
    for first, *others in users.values():
        for module, name in others:
            setattr(module, name, getattr(*first))
    return model


def saveable(model: M) -> M:
    """`model`, or a copy on the CPU where safetensors could not tell which of its tensors share memory."""
    if supports(next(model.parameters()).device, "raw_memory"):
        return model
    copies: dict[int, Any] = {id(buffer): buffer.cpu() for buffer in model.buffers()}
    copies |= {id(weight): nn.Parameter(weight.detach().cpu(), weight.requires_grad) for weight in model.parameters()}
    return copy.deepcopy(model, copies)


def adamw(groups: Sequence[dict[str, Any]]) -> torch.optim.Optimizer:
    """AdamW without weight decay, fused where the device can."""
    fused = supports(groups[0]["params"][0].device, "fused_optimizer")
    return torch.optim.AdamW(groups, weight_decay=0.0, fused=fused or None, foreach=None if fused else False)


def random_state_kept(device: torch.device) -> AbstractContextManager[Any]:
    """After the block, the random state of the CPU and of `device` is what it was before."""
    if device.type == "cpu" or not supports(device, "generator"):
        return torch.random.fork_rng(devices=[], device_type="cuda")
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making new weights on the CPU: they follow from `seed`, and the caller's random state stays as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
