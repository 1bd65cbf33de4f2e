"""Attention within each row of a packed batch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tunefork.models.device_gaps import scaled_dot_product_attention
from tunefork.models.packing import Packed

# In bf16 on a CPU, two plain products beat the fused kernel on many short rows; each new shape has to be compiled.
SHORT_ROW, MANY_TOKENS = 128, 256
WINDOW_BLOCK = 128  # queries a call on a CPU, where a long row skips the keys outside their windows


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
    window: int | None = None,
) -> Tensor:
    """[tokens, heads, size] each, to [tokens, heads * size]. Keys and values may have fewer heads than queries.

    `bias` [1, heads, longest, longest] is added to the scores of every row. With a `window`, which excludes a bias, a
    token sees only those less than that far from it.
    """
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)
    # A call for each length wastes no work, which suits a CPU. An accelerator prefers few padded calls.
    way = attend_by_length if query.is_cpu or (len(batch.runs) == 1 and batch.shared is None) else attend_padded
    return way(batch, [query, key, value], causal, dropout, bias, window)


def attention_weights(
    batch: Packed, query: Tensor, key: Tensor, bias: Tensor | None, window: int | None
) -> Iterator[Tensor]:
    """What an encoder's `attend` mixes with: [rows, heads, length, length] for each run of rows of one length."""
    sizes = [rows * length for rows, length in batch.runs]
    for (rows, length), *run in zip(batch.runs, query.split(sizes), key.split(sizes), strict=True):
        queries, keys = (part.float().unflatten(0, (rows, length)).transpose(1, 2) for part in run)
        scores = queries @ keys.transpose(2, 3) * queries.shape[3] ** -0.5
        if bias is not None:
            scores = scores + bias[..., :length, :length]
        elif window and window < length:
            places = torch.arange(length, device=query.device)
            scores = scores.masked_fill(~_near(places, places, False, window), -torch.inf)
        yield scores.softmax(3)


def attend_by_length(
    batch: Packed,
    parts: list[Tensor],
    causal: bool,
    dropout: float,
    bias: Tensor | None = None,
    window: int | None = None,
) -> Tensor:
    if batch.shared is not None:
        return _attend_in_trees(batch, parts, dropout, window)
    sizes = [rows * length for rows, length in batch.runs]
    runs = zip(batch.runs, *(part.split(sizes) for part in parts), strict=True)
    outputs = []
    for (rows, length), *run in runs:
        run = [part.unflatten(0, (rows, length)) for part in run]
        mask = None if bias is None else bias[..., :length, :length].to(attention_dtype(parts[0])).contiguous()
        mixed = _in_window(run, causal, dropout, window) if mask is None else _rows(run, mask, causal, dropout)
        outputs.append(mixed.flatten(0, 1))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def attend_padded(
    batch: Packed,
    parts: list[Tensor],
    causal: bool,
    dropout: float,
    bias: Tensor | None = None,
    window: int | None = None,
) -> Tensor:
    (grids, cells), outputs = batch.tight_grids, []
    for grid, real in grids:
        padded, length = (
            [part.index_select(0, grid.flatten()).unflatten(0, grid.shape) for part in parts],
            grid.shape[1],
        )
        if causal:  # such a row never looks right, where its padding is
            outputs.append(_in_window(padded, causal, dropout, window).flatten(0, 1))
            continue
        mask = real[:, None, None, :]
        if bias is not None:
            mask = torch.where(mask, bias[..., :length, :length].to(attention_dtype(parts[0])), -torch.inf).contiguous()
        elif window and window < length:  # padding must see something too, or its gradients are not numbers
            places = torch.arange(length, device=grid.device)
            mask = (mask | ~mask.mT) & _near(places, places, causal, window)
        outputs.append(_rows(padded, mask, causal, dropout).flatten(0, 1))
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).index_select(0, cells)


def _attend_in_trees(batch: Packed, parts: list[Tensor], dropout: float, window: int | None) -> Tensor:
    """Causal attention in which a stem is computed once, and each of its branches sees it and itself."""
    sizes, outputs, stem = [size for size, _ in batch.segments], [], list[Tensor]()
    pieces = zip(batch.segments, *(part.split(sizes) for part in (batch.positions, *parts)), strict=True)
    for (_, mask), positions, query, *own in pieces:
        if mask is None:
            stem, stem_positions = own, positions
            outputs.append(_in_window([part[None] for part in (query, *own)], True, dropout, window)[0])
            continue
        if window and window < mask.shape[1]:
            mask = mask & _near(positions, torch.cat([stem_positions, positions]), True, window)
        seen = [torch.cat(pair) for pair in zip(stem, own, strict=True)]
        outputs.append(_rows([part[None] for part in (query, *seen)], mask, False, dropout)[0])
    return torch.cat(outputs)


def _in_window(parts: list[Tensor], causal: bool, dropout: float, window: int | None) -> Tensor:
    """`_rows` in which nothing but the window and causality hides a token."""
    (query, *others), length = parts, parts[0].shape[1]
    if not window or window >= length:
        return _rows(parts, None, causal, dropout)
    places, block, outputs = torch.arange(length, device=query.device), WINDOW_BLOCK if query.is_cpu else length, []
    for start in range(0, length, block):
        own = slice(start, start + block)
        seen = slice(max(0, start - window + 1), own.stop if causal else own.stop + window - 1)
        mask = _near(places[own], places[seen], causal, window)
        outputs.append(_rows([query[:, own], *(part[:, seen] for part in others)], mask, False, dropout))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)


def _near(queries: Tensor, keys: Tensor, causal: bool, window: int) -> Tensor:
    """[queries, keys] from their positions: true where the query sees the key."""
    distances = queries[:, None] - keys
    return (distances < window) & (distances > (-1 if causal else -window))


def _rows(parts: list[Tensor], mask: Tensor | None, causal: bool, dropout: float) -> Tensor:
    """[rows, length, heads, size] each, to [rows, length, heads * size]."""
    rows, length, _, size = parts[0].shape
    query, key, value = (part.transpose(1, 2) for part in parts)  # [rows, heads, length, size]
    is_plain = mask is None and not causal and not dropout and not query.requires_grad
    if is_plain and query.dtype != attention_dtype(query) and length <= SHORT_ROW and rows * length >= MANY_TOKENS:
        mixed = (query @ key.transpose(2, 3)).mul_(size**-0.5).softmax(-1) @ value
    else:
        query, key, value = (part.to(attention_dtype(part)) for part in (query, key, value))
        mixed = scaled_dot_product_attention(query, key, value, mask, dropout, causal)
    return mixed.transpose(1, 2).to(parts[0].dtype).flatten(2)
