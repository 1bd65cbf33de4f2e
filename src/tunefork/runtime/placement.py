"""What differs from device to device: what each cannot do, and how a model, an optimizer and random state get there.

Three more of DirectML's gaps need no entry, since tunefork avoids them on every device: `inference_mode`, float times
bool, and the gradient of `cross_entropy(reduction="none")`. `backends.py` supplies the operators that it lacks.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import nn

DIRECTML = "privateuseone"  # the device type under which torch-directml plugs into PyTorch

Feature = Literal[
    "bf16",  # the type itself, and autocast to it
    "int8",  # the matrix products of `int8.py`
    "float64",
    "generator",  # random state of its own, and a torch.Generator that lives on the device
    "fused_attention",  # without it, every head's whole matrix of scores is held in memory
    "attention_dropout",  # in the kernel behind `scaled_dot_product_attention`
    "fused_recurrent",  # the kernels behind nn.LSTM, nn.GRU and their cells
    "fused_optimizer",  # AdamW(fused=True)
    "empty_tensors",  # as parts to join, which is how the caches of `transformers` start
    "histogram",  # NumPy can read its memory, and sums by index are quicker than a sort
    "search",  # searchsorted, on a running sum that never steps up at a zero
    "raw_memory",  # a tensor's storage and address, and a view of its bytes as another type
]

ONLY_ON_CPU: frozenset[Feature] = frozenset({"int8", "histogram", "search"})
GAPS: dict[str, frozenset[Feature]] = {
    # Whether MPS has the two fused kernels depends on the version.
    "mps": frozenset({"float64", "attention_dropout", "fused_attention", "fused_optimizer"}),
    "xpu": frozenset({"float64", "fused_optimizer"}),  # most Arc cards and integrated GPUs lack float64
    DIRECTML: frozenset(get_args(Feature)),
}
M = TypeVar("M", bound=nn.Module)


def supports(device: torch.device, feature: Feature) -> bool:
    return device.type == "cpu" if feature in ONLY_ON_CPU else feature not in GAPS.get(device.type, ())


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
