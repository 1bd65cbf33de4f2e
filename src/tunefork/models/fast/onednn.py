"""Matrix products on the CPU through oneDNN.

PyTorch sends fp32 products to MKL, which on AMD processors reaches less than half of oneDNN's speed. The operators
used here are private to PyTorch, so they are probed once, and everything falls back to `F.linear` without them.
"""

import functools

import torch
from torch import Tensor

MANY_ROWS, MANY_OUTPUTS = 256, 8192
FUSED_ACTIVATIONS: dict[str | None, tuple[str, str]] = {
    None: ("none", ""),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


def usable(x: Tensor) -> bool:
    return x.device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _gives_right_answers(x.dtype)


def has_avx2_alone() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def pays_in_inference(x: Tensor, weight: Tensor, *, packed: bool) -> bool:
    """With AVX2 alone it pays only for few rows, and not if each call has to transpose `weight` [out, in]."""
    is_slower = len(x) >= MANY_ROWS or not (packed or weight.is_contiguous())
    return len(x) > 0 and not (is_slower and x.dtype == torch.float32 and has_avx2_alone()) and usable(x)


def pack(weight: Tensor) -> Tensor:
    """`weight` [out, in] in the layout that the kernels read fastest. Only `linear` can use the result."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 64)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    """`activation(x @ weight.T + bias)` in one kernel, outside autograd."""
    return _kernel(x, weight, bias, activation)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias` outside autograd, by the faster library. PyTorch already gives bf16 to oneDNN.

    Each training step has new shapes, and so kernels to compile. Without AVX-512 they then beat MKL's only on an output
    layer, where MKL drops to half its speed.
    """
    is_output_layer = b.shape[1] >= MANY_OUTPUTS and a.is_contiguous() and b.t().is_contiguous()
    pays = is_output_layer or torch.backends.cpu.get_cpu_capability() == "AVX512"
    if pays and a.dtype == torch.float32 and a.numel() > 0 and usable(a):
        return _kernel(a, b.t(), bias, None)
    return torch.nn.functional.linear(a, b.t(), bias)


def _kernel(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    name, algorithm = FUSED_ACTIVATIONS[activation]
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, name, [], algorithm)


@functools.cache
def _gives_right_answers(dtype: torch.dtype) -> bool:
    weight = torch.linspace(-1, 1, 48 * 32).view(48, 32).to(dtype)
    x, bias = weight[:5].clone(), weight[:, 0].clone()
    expected = torch.nn.functional.gelu(x.float() @ weight.float().t() + bias.float())
    try:
        with torch.no_grad():
            layouts = (pack(weight), weight, weight.t().contiguous().t())
            found = [_kernel(x, layout, bias, "gelu").float() for layout in layouts]
    except (AttributeError, RuntimeError):
        return False
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    return all(torch.allclose(values, expected, rtol=tolerance, atol=tolerance) for values in found)
