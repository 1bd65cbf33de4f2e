"""Matrix products in 8-bit integers on the CPU, for inference.

Each token and each output has a scale of its own, so nothing is calibrated and a row does not see its neighbours. A few
features of a trained model are far larger than the rest, and would leave those only a few levels. Two changes of basis,
which cancel between the inputs and the weights, even them out: a scale for each feature, and a Hadamard rotation.

The operators are private to PyTorch, so `usable` tries them first.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.runtime.cores import in_parts

ROTATED_TOGETHER = 32  # features; 64 would take another tenth off the error, but runs of under 16 are slow
MOST, ZERO = 127, 128  # inputs are unsigned bytes
VALUES_AT_ONCE = 2**18  # which stay in the cache from one pass over them to the next
VALUES_A_THREAD = 2**21
_TINY = 1e-20


class Weights(NamedTuple):
    packed: Tensor
    balance: Tensor  # [in]: the inputs are multiplied by it, and the weights were divided
    scales: Tensor  # [out]
    zero_points: Tensor  # [out], all zero
    shift: Tensor  # [out]: takes the inputs' ZERO out of the product


def quantize(weight: Tensor) -> Weights:
    """From fp32 [out, in]."""
    parts = weight.split(_rows_at_once(weight))
    balance = torch.stack([(part * part).sum(0) for part in parts]).sum(0).pow(0.25).clamp(min=_TINY)
    divisor = balance * _together(len(balance))  # rotating both sides multiplies the product by the latter
    levels, scales, sums = zip(*(_levels(_rotated(part / divisor)) for part in parts), strict=True)
    scale = torch.cat(scales)
    packed = torch.ops.onednn.qlinear_prepack(torch.cat(levels), None)
    return Weights(packed, balance, scale, torch.zeros_like(scale, dtype=torch.long), -ZERO * torch.cat(sums) * scale)


def linear(x: Tensor, weights: Weights, bias: Tensor | None) -> Tensor:
    """About `x @ weight.T + bias`, from and to fp32, outside autograd."""
    from tunefork.runtime.int8_inputs import to_levels  # numba takes a while to load

    rows, balance = x.detach().contiguous().numpy(), weights.balance.numpy()
    levels, row_scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)

    def work(part: slice) -> None:
        to_levels(rows[part], balance, _together(len(balance)), np.empty_like(balance), levels[part], row_scales[part])

    in_parts(work, len(rows), most=rows.size // VALUES_A_THREAD)
    y, scales = _product(torch.from_numpy(levels), weights), torch.from_numpy(row_scales)[:, None]
    return y.mul_(scales) if bias is None else torch.addcmul(bias, y, scales, out=y)


@functools.cache
def usable() -> bool:
    """Whether the kernel is there and exact, on the largest inputs and weights that it will get."""
    pairs = torch.tensor([[64, 64], [-64, -64], [127, -127], [127, 1], [0, -127]], dtype=torch.int8)
    weight = pairs[torch.arange(48 * 32) // 7 % len(pairs)].view(48, 64)
    x = (255 - torch.arange(5)[:, None] * (torch.arange(64) % 3)).to(torch.uint8)
    ones = torch.ones(len(weight))
    try:
        packed = torch.ops.onednn.qlinear_prepack(weight, None)
        found = _product(x, Weights(packed, ones, ones, torch.zeros_like(ones, dtype=torch.long), ones))
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(found, (x.long() @ weight.long().t()).float() + 1)


def _product(levels: Tensor, weights: Weights) -> Tensor:
    packed, _, scales, zero_points, shift = weights
    return torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 0, packed, scales, zero_points, shift, 1.0, 0, torch.float32, "none", [], ""
    )


def _levels(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The levels [out, in], and the scale and the sum of each row of them.

    Without VNNI, a processor adds each two neighbouring products in 16 bits, so two weights share one's range.
    """
    scale = torch.maximum(_largest(weight), _largest(weight[:, :-1:2] + weight[:, 1::2])) / MOST
    levels = weight.mul_(scale.reciprocal()[:, None]).round_()
    return levels.to(torch.int8), scale, levels.sum(1)


def _largest(values: Tensor) -> Tensor:
    return torch.maximum(values.amax(1), -values.amin(1)).clamp_(min=_TINY)


def _rotated(values: Tensor) -> Tensor:
    from tunefork.runtime.int8_inputs import rotate

    values = values.contiguous()
    rotate(values.numpy(), _together(values.shape[1]))
    return values


def _together(width: int) -> int:
    """The size of the largest Hadamard matrix, up to the usual one, that tiles `width`."""
    return math.gcd(width, ROTATED_TOGETHER)


def _rows_at_once(matrix: Tensor) -> int:
    return max(1, VALUES_AT_ONCE // matrix.shape[1])
