"""Feeding a causal model one token at a time through its own `transformers` forward pass."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.decoding import Decoding
from tunefork.models.families.record import family_of
from tunefork.models.fast.dense import cast, is_linear
from tunefork.models.limits import first_position
from tunefork.models.packing import Ids, Packed, as_index, batches_by_length, pack
from tunefork.models.plain import looks_ahead
from tunefork.runtime.devices import Compute

CACHE_NAMES = ("past_key_values", "cache_params", "cache", "state")  # they differ by version and by family


def has_cache(model: Any) -> bool:
    """Whether `model` can keep what it computed for earlier tokens. It cannot where they see the later ones."""
    accepted = inspect.signature(model.forward).parameters
    return "use_cache" in accepted and any(name in accepted for name in CACHE_NAMES) and not looks_ahead(model.config)


def start_with_cache(model: Any, compute: Compute, prompts: Sequence[Ids], copies: int) -> Decoding:
    """Begin to decode with a model that `has_cache`."""
    pads = "position_ids" in inspect.signature(model.forward).parameters or family_of(model.config).positions_from_mask
    if pads or len(set(map(len, prompts))) == 1:
        return PaddedDecoding(model, compute, prompts, copies)
    return DecodingByLength(model, compute, prompts, copies)


class PaddedDecoding:
    """With the model's own cache, and prompts padded on the left."""

    logits: Tensor

    def __init__(self, model: Any, compute: Compute, prompts: Sequence[Ids], copies: int) -> None:
        self.model, self.compute, self.first_position = model, compute, first_position(model)
        self.accepted = inspect.signature(model.forward).parameters
        self.cache_name = next(name for name in CACHE_NAMES if name in self.accepted)
        # Autocast alone would cast every weight again for each token.
        linear = {name: module for name, module in model.named_modules() if is_linear(module)}
        is_bf16 = compute.dtype == torch.bfloat16
        self.weights = {f"{name}.weight": cast(one.weight, compute.dtype) for name, one in linear.items() if is_bf16}
        longest = max(map(len, prompts))
        ids = torch.tensor([[row[0]] * (longest - len(row)) + list(row) for row in prompts], device=compute.device)
        gaps = as_index([longest - len(row) for row in prompts], compute.device)
        self.mask = (torch.arange(longest, device=compute.device) >= gaps[:, None]).long()
        self.cache: Any = None
        self._feed(ids)
        self.keep(torch.arange(len(prompts), device=compute.device).repeat_interleave(copies))
        self.logits = self.logits.repeat_interleave(copies, dim=0)

    def advance(self, tokens: Tensor) -> None:
        self.mask = F.pad(self.mask, (0, 1), value=1)
        self._feed(tokens[:, None])

    def keep(self, rows: Tensor) -> None:
        if isinstance(self.cache, list):
            self.cache = [state[rows] for state in self.cache]
        else:
            self.cache.reorder_cache(rows)
        self.mask = self.mask[rows]

    def _feed(self, ids: Tensor) -> None:
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :] + self.first_position
        options = {"attention_mask": self.mask, "position_ids": positions, "logits_to_keep": 1}
        options = {name: value for name, value in options.items() if name in self.accepted}
        options |= {self.cache_name: self.cache, "use_cache": True}
        with self.compute.autocast():
            if self.weights:
                output = torch.func.functional_call(self.model, self.weights, ids, options, tie_weights=False)
            else:
                output = self.model(ids, **options)
        self.cache = output[self.cache_name]
        self.logits = output.logits[:, -1].float()


class DecodingByLength:
    """For a model that counts padding as positions: prompts of each length have a cache of their own."""

    def __init__(self, model: Any, compute: Compute, prompts: Sequence[Ids], copies: int) -> None:
        self.device = compute.device
        self.parts: list[tuple[PaddedDecoding, list[int]]] = []  # each with the numbers of its rows
        for length in sorted(set(map(len, prompts))):
            numbers = [number for number, prompt in enumerate(prompts) if len(prompt) == length]
            part = PaddedDecoding(model, compute, [prompts[number] for number in numbers], copies)
            self.parts.append((part, [number * copies + copy for number in numbers for copy in range(copies)]))
        self._join()

    def advance(self, tokens: Tensor) -> None:
        for part, rows in self.parts:
            part.advance(tokens[as_index(rows, self.device)])
        self._join()

    def keep(self, rows: Tensor) -> None:
        places, parts = {row: place for place, row in enumerate(rows.tolist())}, []
        for part, own in self.parts:
            if kept := [number for number, row in enumerate(own) if row in places]:
                if len(kept) < len(own):
                    part.keep(as_index(kept, self.device))
                parts.append((part, [places[own[number]] for number in kept]))
        self.parts = parts

    def _join(self) -> None:
        order = as_index([row for _, rows in self.parts for row in rows], self.device).argsort()
        self.logits: Tensor = torch.cat([part.logits for part, _ in self.parts])[order]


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
