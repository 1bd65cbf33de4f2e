"""Feeding a causal model one token at a time through its own `transformers` forward pass."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.decoding import Decoding
from tunefork.models.device_gaps import AroundGaps
from tunefork.models.families.record import family_of
from tunefork.models.fast.dense import NoFastPath, cast, is_linear
from tunefork.models.limits import first_position
from tunefork.models.packing import Ids, Packed, as_index, batches_by_length, pack
from tunefork.models.plain import lookahead_setting
from tunefork.runtime.devices import Compute
from tunefork.runtime.placement import supports

CACHE_NAMES = ("past_key_values", "cache_params", "cache", "state")  # they differ by version and by family
NO_CACHE = "it has no usable key-value cache, so each new token computes its whole row again"


def start_with_cache(model: Any, compute: Compute, prompts: Sequence[Ids], copies: int) -> Decoding:
    """Begin to decode with the model's own cache. Raises `NoFastPath` if it has none that gives the right logits."""
    family, accepted = family_of(model.config), inspect.signature(model.forward).parameters
    if family.cache is None or accepted.keys().isdisjoint(CACHE_NAMES) or lookahead_setting(model.config):
        raise NoFastPath(NO_CACHE)
    if family.cache == "one row":
        prompts, copies = [prompt for prompt in prompts for _ in range(copies)], 1
        return DecodingInGroups(model, compute, prompts, copies, range(len(prompts)))
    lengths = [len(prompt) for prompt in prompts]
    if "position_ids" in accepted or family.positions_from_mask or len(set(lengths)) == 1:
        return PaddedDecoding(model, compute, prompts, copies)
    return DecodingInGroups(model, compute, prompts, copies, lengths)  # padding would count as positions


class PaddedDecoding:
    """With the model's own cache, and prompts padded on the left."""

    logits: Tensor

    def __init__(self, model: Any, compute: Compute, prompts: Sequence[Ids], copies: int) -> None:
        self.model, self.compute, self.first_position = model, compute, first_position(model)
        self.accepted = inspect.signature(model.forward).parameters
        self.cache_name = next(name for name in CACHE_NAMES if name in self.accepted)
        # Autocast alone would cast every weight again for each token.
        self.weights = _linear_weights(model, compute.dtype) if compute.dtype == torch.bfloat16 else {}
        self.family, self.rows = family_of(model.config), None
        if self.family.cache != "rows":  # the cache keeps every row to the end, and `rows` are those that go on
            prompts, copies = [prompt for prompt in prompts for _ in range(copies)], 1
            self.rows = torch.arange(len(prompts), device=compute.device)
        longest = max(map(len, prompts))
        ids = torch.tensor([[row[0]] * (longest - len(row)) + list(row) for row in prompts], device=compute.device)
        gaps = as_index([longest - len(row) for row in prompts], compute.device)
        self.mask = (torch.arange(longest, device=compute.device) >= gaps[:, None]).long()
        self.cache: Any = None
        with nullcontext() if supports(compute.device, "empty_tensors") else AroundGaps():
            self._feed(ids)
        if copies > 1:
            self.keep(torch.arange(len(prompts), device=compute.device).repeat_interleave(copies))
            self.logits = self.logits.repeat_interleave(copies, dim=0)

    def advance(self, tokens: Tensor) -> None:
        if self.rows is not None:
            tokens = tokens.new_zeros(len(self.mask)).scatter(0, self.rows, tokens)
        self.mask = F.pad(self.mask, (0, 1), value=1)
        self._feed(tokens[:, None])

    def keep(self, rows: Tensor) -> None:
        if self.rows is not None:
            self.rows = self.rows[rows]
        else:
            self.cache.reorder_cache(rows)
            self.mask = self.mask[rows]

    def _feed(self, ids: Tensor) -> None:
        new = slice(-ids.shape[1], None)
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, new] + self.first_position
        mask = self.mask if self.family.masks_cache else self.mask[:, new]
        options = {"attention_mask": mask, "position_ids": positions, "logits_to_keep": 1}
        options = {name: value for name, value in options.items() if name in self.accepted}
        options |= {self.cache_name: self.cache, "use_cache": True}
        with self.compute.autocast():
            if self.weights:
                output = torch.func.functional_call(self.model, self.weights, ids, options, tie_weights=False)
            else:
                output = self.model(ids, **options)
        self.cache, logits = output.get(self.cache_name), output.logits[:, -1].float()
        if self.cache is None:
            raise NoFastPath(NO_CACHE)
        self.logits = logits if self.rows is None else logits[self.rows]


def _linear_weights(model: Any, dtype: torch.dtype) -> dict[str, Tensor]:
    layers = ((path, module) for path, module in model.named_modules() if is_linear(module))
    return {name: cast(weight, dtype) for path, layer in layers for name, weight in layer.named_parameters(path)}


class DecodingInGroups:
    """Prompts that have the same value in `groups` share a cache, and the others have their own."""

    def __init__(
        self, model: Any, compute: Compute, prompts: Sequence[Ids], copies: int, groups: Sequence[int]
    ) -> None:
        self.device = compute.device
        self.parts: list[tuple[PaddedDecoding, list[int]]] = []  # each with the numbers of its rows
        for group in sorted(set(groups)):
            numbers = [number for number, own in enumerate(groups) if own == group]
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
