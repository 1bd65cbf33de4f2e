"""Attention within each row of a packed batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.packing import Packed

# In bf16 on a CPU, two plain products beat the fused kernel on many short rows; each new shape has to be compiled.
SHORT_ROW, MANY_TOKENS = 128, 256
MOST_PADDED = 4  # times the real tokens; one long row among many short ones must not fill the memory


def attention_dtype(like: Tensor) -> torch.dtype:
    """PyTorch's fused attention on a CPU is up to twice as slow in bf16 as in fp32."""
    return torch.float32 if like.is_cpu else like.dtype


def attend(
    batch: Packed,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    causal: bool,
    dropout: float = 0.0,
    bias: Tensor | None = None,
) -> Tensor:
    """[tokens, heads, size] each, to [tokens, heads * size]. Keys and values may have fewer heads than queries.

    `bias` [1, heads, longest, longest] is added to the scores of every row.
    """
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)
    # A call for each length wastes no work, which suits a CPU. An accelerator prefers one padded call.
    if query.is_cpu or bias is not None or not _suits_padding(batch):
        return attend_by_length(batch, [query, key, value], causal, dropout, bias)
    return attend_padded(batch, [query, key, value], causal, dropout)


def attend_by_length(
    batch: Packed, parts: list[Tensor], causal: bool, dropout: float, bias: Tensor | None = None
) -> Tensor:
    if batch.shared is not None:
        return _attend_in_trees(batch, parts, dropout)
    sizes = [rows * length for rows, length in batch.runs]
    runs = zip(batch.runs, *(part.split(sizes) for part in parts), strict=True)
    outputs = []
    for (rows, length), *run in runs:
        mask = None if bias is None else bias[..., :length, :length].to(attention_dtype(parts[0])).contiguous()
        outputs.append(_rows([part.unflatten(0, (rows, length)) for part in run], mask, causal, dropout))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _attend_in_trees(batch: Packed, parts: list[Tensor], dropout: float) -> Tensor:
    """Causal attention in which a stem is computed once, and each of its branches sees it and itself."""
    sizes, outputs, stem = [size for size, _ in batch.segments], [], list[Tensor]()
    for (_, mask), query, *own in zip(batch.segments, *(part.split(sizes) for part in parts), strict=True):
        stem = own if mask is None else stem
        seen = own if mask is None else [torch.cat(pair) for pair in zip(stem, own, strict=True)]
        outputs.append(_rows([part[None] for part in (query, *seen)], mask, mask is None, dropout))
    return torch.cat(outputs)


def attend_padded(batch: Packed, parts: list[Tensor], causal: bool, dropout: float) -> Tensor:
    padded = [part.index_select(0, batch.grid.flatten()).unflatten(0, batch.grid.shape) for part in parts]
    mask = None if causal else batch.real[:, None, None, :]  # a causal row never looks right, where its padding is
    return _rows(padded, mask, causal, dropout).index_select(0, batch.cells)


def _suits_padding(batch: Packed) -> bool:
    return len(batch.runs) > 1 and len(batch.lengths) * max(batch.lengths) <= MOST_PADDED * sum(batch.lengths)


def _rows(parts: list[Tensor], mask: Tensor | None, causal: bool, dropout: float) -> Tensor:
    rows, length, _, size = parts[0].shape
    query, key, value = (part.transpose(1, 2) for part in parts)  # [rows, heads, length, size]
    is_plain = mask is None and not causal and not dropout and not query.requires_grad
    if is_plain and query.dtype != attention_dtype(query) and length <= SHORT_ROW and rows * length >= MANY_TOKENS:
        mixed = (query @ key.transpose(2, 3)).mul_(size**-0.5).softmax(-1) @ value
    else:
        query, key, value = (part.to(attention_dtype(part)) for part in (query, key, value))
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=dropout, is_causal=causal)
    return mixed.transpose(1, 2).to(parts[0].dtype).flatten(2).flatten(0, 1)
