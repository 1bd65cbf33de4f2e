"""The operators that tunefork needs, each as a small computation to run on a device and on the CPU."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.runtime.placement import adamw

Probe = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes two float matrices [8, 16] that require gradients, and ids [8] from 0 to 7, some of them repeated."""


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
