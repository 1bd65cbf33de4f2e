"""Attention within each row of a packed batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.packing import Packed


def attend(batch: Packed, query: Tensor, key: Tensor, value: Tensor, *, causal: bool, dropout: float = 0.0) -> Tensor:
    """[tokens, heads, size] each, to [tokens, heads * size]. Keys and values may have fewer heads than queries."""
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)
    parts = (query, key, value)

    # A call for each length wastes no work, which suits a CPU. An accelerator prefers one padded call.
    if batch.shared is None and (query.device.type == "cpu" or len(batch.runs) == 1):
        sizes = [rows * length for rows, length in batch.runs]
        runs = zip(batch.runs, *(part.split(sizes) for part in parts), strict=True)
        mixed = [_rows([part.unflatten(0, shape) for part in run], None, causal, dropout) for shape, *run in runs]
        return mixed[0] if len(mixed) == 1 else torch.cat(mixed)

    padded = [part.index_select(0, batch.grid.flatten()).unflatten(0, batch.grid.shape) for part in parts]
    mask = None if causal else batch.real[:, None, None, :]  # a causal row never looks right, where its padding is
    return _rows(padded, mask, causal, dropout).index_select(0, batch.cells)


def _rows(parts: list[Tensor], mask: Tensor | None, causal: bool, dropout: float) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in parts)  # [rows, heads, length, size]
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=dropout, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
