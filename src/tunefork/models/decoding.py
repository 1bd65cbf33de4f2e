"""Feeding a causal model one token at a time."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.fast.attention import attend, attention_dtype
from tunefork.models.fast.decoder import Decoder
from tunefork.models.head import Head
from tunefork.models.packing import Packed


class Decoding(Protocol):
    """Rows that grow together. They start as `copies` neighbouring copies of each prompt."""

    logits: Tensor  # [rows, vocabulary] in fp32, for each row's next token

    def advance(self, tokens: Tensor) -> None:
        """Append one token to each row."""

    def keep(self, rows: Tensor) -> None:
        """Go on with only these rows, in this order."""


class CachedDecoding:
    """The fast path: each prompt is computed once, into a key-value cache that is allocated once.

    With `shares`, a prompt's keys and values are also stored once, and each row holds only those of its own tokens.
    """

    def __init__(
        self, decoder: Decoder, head: Head, prompts: Packed, copies: int, new_tokens: int, *, shares: bool
    ) -> None:
        self.decoder, self.head = decoder, head
        lengths = prompts.index(prompts.lengths)
        # Columns in use; a shorter prompt leaves a gap that `mask` hides.
        self.filled = 0 if shares else max(prompts.lengths)
        columns = self.filled + new_tokens
        self.positions = lengths.repeat_interleave(copies)
        self.cache: list[list[Tensor]] = []  # for each layer, keys and values [rows, heads, columns, size]
        self.shared = SharedPrompts(prompts, copies) if shares else None

        def remember(
            number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None
        ) -> Tensor:
            parts = [part[prompts.grid].transpose(1, 2).to(attention_dtype(part)) for part in (key, value)]
            stores = [part.new_empty(len(lengths), copies, part.shape[1], columns, part.shape[3]) for part in parts]
            if self.shared:
                self.shared.layers.append([part.contiguous() for part in parts])
            else:
                for store, part in zip(stores, parts, strict=True):
                    store[:, :, :, : self.filled] = part[:, None]
            self.cache.append([store.flatten(0, 1) for store in stores])
            return attend(prompts, query, key, value, causal=True, window=window)

        states = decoder(prompts.ids, prompts.positions, remember, at=prompts.starts + lengths - 1)
        self.logits = head(states).repeat_interleave(copies, dim=0)
        visible = F.pad(prompts.real, (0, new_tokens), value=True).repeat_interleave(copies, dim=0)
        self.mask = self.cache[0][0].new_zeros(visible.shape).masked_fill(~visible, -torch.inf)[:, None, None]
        self.longest, self.steps = max(prompts.lengths), 0
        self.window_masks: dict[int, Tensor] = {}  # of this step

    def advance(self, tokens: Tensor) -> None:
        self.filled, self.steps, self.window_masks = self.filled + 1, self.steps + 1, {}
        self.logits = self.head(self.decoder(tokens, self.positions, self._attend))
        self.positions = self.positions + 1

    def keep(self, rows: Tensor) -> None:
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero().squeeze(1)
        for layer in self.cache:
            for number, store in enumerate(layer):
                if len(moved):
                    store[moved, :, : self.filled] = store[rows[moved], :, : self.filled]
                layer[number] = store[: len(rows)]
        self.mask, self.positions = self.mask[rows], self.positions[rows]
        if self.shared:
            self.shared.keep(rows)

    def _attend(
        self, number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None
    ) -> Tensor:
        keys, values = (store[:, :, : self.filled] for store in self.cache[number])
        keys[:, :, -1], values[:, :, -1] = key, value
        # Heads that share a key head pose as its positions.
        queries = query.unflatten(1, (key.shape[1], -1)).to(keys.dtype)
        mask = self._mask_in(window) if window and window < self.longest + self.steps else self.mask
        if self.shared:
            first = max(0, self.steps - window) if window else 0  # all rows have equally many tokens of their own
            return self.shared.attend(number, queries, keys[:, :, first:], values[:, :, first:], mask).flatten(1)
        return F.scaled_dot_product_attention(queries, keys, values, mask[..., : self.filled]).flatten(1)

    def _mask_in(self, window: int) -> Tensor:
        """`mask`, also hiding the columns that are `window` or more positions behind each row's newest token."""
        if window not in self.window_masks:
            columns = torch.arange(self.mask.shape[-1], device=self.mask.device)
            newest = torch.where(columns < self.longest, self.positions[:, None], self.longest + self.steps - 1)
            self.window_masks[window] = self.mask.masked_fill((newest - columns >= window)[:, None, None], -torch.inf)
        return self.window_masks[window]


class SharedPrompts:
    """One copy of each prompt's keys and values. The rows of a prompt meet them in one matrix product."""

    def __init__(self, prompts: Packed, copies: int) -> None:
        self.layers: list[list[Tensor]] = []  # keys and values [prompts, heads, longest, size]
        self.count, self.device = len(prompts.lengths), prompts.ids.device
        self._seat(torch.arange(self.count).repeat_interleave(copies))

    def keep(self, rows: Tensor) -> None:
        self._seat(self.owners[rows.cpu()])

    def attend(self, number: int, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Attend with `queries` [rows, heads, group, size] to each row's prompt and to its own `keys` and `values`."""
        prompt_keys, prompt_values = self.layers[number]
        queries, longest = queries * queries.shape[-1] ** -0.5, prompt_keys.shape[2]
        scores = [self._product(queries, prompt_keys.transpose(2, 3)) + mask[..., :longest], queries @ keys.mT]
        weights = torch.cat(scores, -1).softmax(-1)
        return self._product(weights[..., :longest], prompt_values) + weights[..., longest:] @ values

    def _product(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each of `rows` [rows, heads, group, n] times its prompt's matrix of [prompts, heads, n, m]."""
        by_prompt = rows.index_select(0, self.seated).unflatten(0, (self.count, -1)).transpose(1, 2)
        product = (by_prompt.flatten(2, 3) @ matrices).unflatten(2, (-1, rows.shape[2]))
        return product.transpose(1, 2).flatten(0, 1).index_select(0, self.seats)

    def _seat(self, owners: Tensor) -> None:
        """Give each row a seat in a grid [prompts, most rows of one]. Row 0 fills the spare seats."""
        ranks = F.one_hot(owners, self.count).cumsum(0).gather(1, owners[:, None]).squeeze(1) - 1
        width = int(ranks.max()) + 1
        seats, seated = owners * width + ranks, owners.new_zeros(self.count * width)
        seated[seats] = torch.arange(len(owners))
        self.owners, self.seats, self.seated = owners, seats.to(self.device), seated.to(self.device)
