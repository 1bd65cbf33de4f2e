"""Operators written another way, for devices that lack the usual one."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tunefork.runtime.placement import supports


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """PyTorch's function, written out where its kernel has no dropout.

    That holds with gradients and without, since a pass that is replayed must draw the same masks. On a CPU, PyTorch
    would take these same steps itself.
    """
    if not dropout_p or (supports(query.device, "attention_dropout") and not query.is_cpu):
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal=is_causal, **options)
    if options.get("enable_gqa"):
        key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], dim=1) for part in (key, value))
    scores = ((query * (options.get("scale") or query.shape[-1] ** -0.5)) @ key.mT).float()
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], device=scores.device).tril() > 0
    if attn_mask is not None:
        lowest = torch.finfo(scores.dtype).min  # with minus infinity, a row that sees nothing would give no numbers
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.masked_fill(~attn_mask, lowest)
    return F.dropout(scores.softmax(-1), dropout_p).to(value.dtype) @ value


class AroundGaps(TorchFunctionMode):
    """Inside this block, a `transformers` forward pass gets the attention above, and joins no empty tensor."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.scaled_dot_product_attention:
            function = scaled_dot_product_attention
        elif function is torch.cat and args:
            args = ([part for part in args[0] if part.numel()] or args[0], *args[1:])
        return function(*args, **kwargs or {})
