"""Feeding a causal model one token at a time."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.families.record import family_of
from tunefork.models.fast.attention import attend, attention_dtype
from tunefork.models.fast.decoder import Decoder
from tunefork.models.head import Head
from tunefork.models.packing import Ids, Packed, as_index, batches_by_length, pack
from tunefork.runtime.devices import Compute


class Decoding(Protocol):
    """Rows that grow together. They start as `copies` neighbouring copies of each prompt."""

    logits: Tensor  # [rows, vocabulary] in fp32, for each row's next token

    def advance(self, tokens: Tensor) -> None:
        """Append one token to each row."""

    def keep(self, rows: Tensor) -> None:
        """Go on with only these rows, in this order."""


class CachedDecoding:
    """The fast path: each prompt is computed once, into a key-value cache that is allocated once."""

    def __init__(self, decoder: Decoder, head: Head, prompts: Packed, copies: int, new_tokens: int) -> None:
        self.decoder, self.head = decoder, head
        lengths = prompts.index(prompts.lengths)
        self.filled = max(prompts.lengths)  # columns in use; a shorter prompt leaves a gap that `mask` hides
        columns = self.filled + new_tokens
        self.positions = lengths.repeat_interleave(copies)
        self.cache: list[list[Tensor]] = []  # for each layer, keys and values [rows, heads, columns, size]

        def remember(number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
            self.cache.append([])
            for part in (key, value):
                shape = (len(lengths), copies, part.shape[1], columns, part.shape[2])
                store = part.new_empty(shape, dtype=attention_dtype(part))
                store[:, :, :, : self.filled] = part[prompts.grid].transpose(1, 2)[:, None]
                self.cache[number].append(store.flatten(0, 1))
            return attend(prompts, query, key, value, causal=True)

        states = decoder(prompts.ids, prompts.positions, remember, at=prompts.starts + lengths - 1)
        self.logits = head(states).repeat_interleave(copies, dim=0)
        visible = F.pad(prompts.real, (0, new_tokens), value=True).repeat_interleave(copies, dim=0)
        self.mask = self.cache[0][0].new_zeros(visible.shape).masked_fill(~visible, -torch.inf)[:, None, None]

    def advance(self, tokens: Tensor) -> None:
        self.filled += 1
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

    def _attend(self, number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        keys, values = (store[:, :, : self.filled] for store in self.cache[number])
        keys[:, :, -1], values[:, :, -1] = key, value
        # Heads that share a key head pose as its positions.
        queries = query.unflatten(1, (key.shape[1], -1)).to(keys.dtype)
        return F.scaled_dot_product_attention(queries, keys, values, self.mask[..., : self.filled]).flatten(1)


class PaddedDecoding:
    """Any `transformers` model that takes position ids and a cache, with prompts padded on the left."""

    logits: Tensor

    def __init__(self, model: Any, compute: Compute, prompts: Sequence[Ids], copies: int, first_position: int) -> None:
        self.model, self.compute, self.first_position = model, compute, first_position
        self.accepted = inspect.signature(model.forward).parameters
        longest = max(map(len, prompts))
        ids = torch.tensor([[row[0]] * (longest - len(row)) + list(row) for row in prompts], device=compute.device)
        gaps = as_index([longest - len(row) for row in prompts], compute.device)
        self.mask = (torch.arange(longest, device=compute.device) >= gaps[:, None]).long()
        self.cache: Any = None
        self._feed(ids)
        self.keep(torch.arange(len(prompts), device=compute.device).repeat_interleave(copies))
        self.logits = self.logits.repeat_interleave(copies, dim=0)

    @staticmethod
    def suits(model: Any) -> bool:
        accepted = inspect.signature(model.forward).parameters
        knows_positions = "position_ids" in accepted or family_of(model.config).positions_from_mask
        return "past_key_values" in accepted and knows_positions

    def advance(self, tokens: Tensor) -> None:
        self.mask = F.pad(self.mask, (0, 1), value=1)
        self._feed(tokens[:, None])

    def keep(self, rows: Tensor) -> None:
        self.cache.reorder_cache(rows)
        self.mask = self.mask[rows]

    def _feed(self, ids: Tensor) -> None:
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :] + self.first_position
        options = {"position_ids": positions, "logits_to_keep": 1}
        options = {name: value for name, value in options.items() if name in self.accepted}
        with self.compute.autocast():
            output = self.model(ids, attention_mask=self.mask, past_key_values=self.cache, use_cache=True, **options)
        self.cache = output.past_key_values
        self.logits = output.logits[:, -1].float()


class UncachedDecoding:
    """Any causal model at all: every token computes the whole row again."""

    def __init__(
        self, logits_at: Callable[[Packed, Tensor], Tensor], compute: Compute, prompts: Sequence[Ids], copies: int
    ) -> None:
        self.logits_at, self.compute = logits_at, compute
        self.rows = [list(prompt) for prompt in prompts for _ in range(copies)]
        self._feed()

    def advance(self, tokens: Tensor) -> None:
        for row, token in zip(self.rows, tokens.tolist(), strict=True):
            row.append(token)
        self._feed()

    def keep(self, rows: Tensor) -> None:
        self.rows = [self.rows[row] for row in rows.tolist()]

    def _feed(self) -> None:
        parts, order = [], []
        for numbers in batches_by_length([len(row) for row in self.rows], self.compute.batch_tokens):
            batch = pack([self.rows[number] for number in numbers], self.compute.device)
            parts.append(self.logits_at(batch, batch.starts + batch.index(batch.lengths) - 1).float())
            order += numbers
        self.logits: Tensor = torch.cat(parts)[as_index(order, self.compute.device).argsort()]
