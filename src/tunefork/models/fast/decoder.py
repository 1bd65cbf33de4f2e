"""The packed forward pass of causal models.

It takes its attention as a function, so one pass serves training, scoring and decoding from a cache.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tunefork.models.families.record import DecoderFamily
from tunefork.models.fast import tape
from tunefork.models.fast.dense import input_dtype, keeping_only_products, unpacked
from tunefork.models.fast.layer import fast_family, layers_of, part
from tunefork.models.fast.rotary import Rotary

MOST_KEPT_STATES = 20e6  # tokens x width x layers. Autograd would keep some twenty times as many values.

Attention = Callable[[int, Tensor, Tensor, Tensor, float, int | None], Tensor]
"""(layer number, query, key, value, dropout, window): [tokens, heads, size] each, to [tokens, heads * size]."""


class Trunk(NamedTuple):
    depth: int
    states: Tensor  # [tokens, width], after `depth` layers


class Decoder:
    """Runs the body of the causal language model `model`. Dropout follows the model's mode. Raises `NoFastPath`."""

    def __init__(self, model: Any, dtype: torch.dtype, *, int8_trunk: bool = False) -> None:
        """With `int8_trunk`, the frozen layers run in int8, since no gradient passes through them."""
        family, body = fast_family(model, DecoderFamily, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), model.base_model
        self.body, self.family, self.dtype = body, family, input_dtype(dtype)
        self.layers = layers_of(body, family, dtype)
        self.rotary = Rotary(part(body, family.rotary_emb), self.layers, self.dtype) if family.rotary_emb else None
        spares_firsts = dtype == torch.int8 and family.first_token_in_floats
        self.float_layers = layers_of(body, family, self.dtype) if spares_firsts else []
        self.int8_depth = self.frozen_layers if int8_trunk else 0
        self.lower = Decoder(model, torch.int8) if self.int8_depth else None

    @property
    def frozen_layers(self) -> int:
        """How many of the first layers, never the last, get the same states however the model is trained."""
        tables = [part(self.body, path) for path in (self.family.embed_tokens, self.family.embed_positions) if path]
        modules = [*tables, *(layer.module for layer in self.layers[:-1])]
        frozen = list(takewhile(lambda module: not any(p.requires_grad for p in module.parameters()), modules))
        return max(0, len(frozen) - len(tables))

    def trunk(self, ids: Tensor, positions: Tensor, attention: Attention, depth: int) -> Trunk:
        if self.lower:
            return self.lower.trunk(ids, positions, attention, depth)
        return Trunk(depth, self._run(self._embed(ids, positions), range(depth), positions, attention))

    def __call__(
        self, ids: Tensor, positions: Tensor, attention: Attention, at: Tensor | None = None, trunk: Trunk | None = None
    ) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`."""
        if (running := tape.current()) and running.depth:
            trunk = self.trunk(ids, positions, attention, running.depth)
            running.write(tape.TRUNK, trunk.states)
        elif self.lower and trunk is None:
            trunk = self.trunk(ids, positions, attention, self.int8_depth)
        depth, x = trunk or (0, self._embed(ids, positions))
        x = self._run(x, range(depth, len(self.layers)), positions, attention, at)
        return part(self.body, self.family.final_norm)(x)

    def _run(
        self, x: Tensor, numbers: range, positions: Tensor, attention: Attention, at: Tensor | None = None
    ) -> Tensor:
        rotations = self.rotary(x, positions) if self.rotary else {}
        firsts = (positions == 0).nonzero().squeeze(1) if self.float_layers else None

        def through(number: int, x: Tensor) -> Tensor:
            layer, spared = self.layers[number], firsts
            query, key, value = layer.qkv(layer.attention_norm(x).to(self.dtype))
            query, key = layer.prepare(query, key, rotations.get(layer.layer_type))
            mixed = attention(number, query, key, value, layer.attention_dropout, layer.window)
            if at is not None and layer is self.layers[-1]:  # after the last attention, no other token is needed
                tape.keep_only(at)
                x, mixed, spared = x.index_select(0, at), mixed.index_select(0, at), None
            x = x + layer.o_dropout(layer.o_norm(layer.o_proj(mixed)))
            normed = layer.mlp_norm(x).to(self.dtype)
            change = layer.mlp(normed)
            if spared is not None and len(spared):
                with unpacked():
                    change[spared] = self.float_layers[number].mlp(normed[spared])
            return x + layer.down_norm(change)

        is_large = x.is_cpu and x.numel() * len(numbers) > MOST_KEPT_STATES
        for number in numbers:
            run = partial(through, number)
            x = keeping_only_products(run, x) if is_large and x.requires_grad else run(x)
        return x

    def _embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = part(self.body, self.family.embed_tokens)(ids)
        if self.family.embed_positions:
            x = x + part(self.body, self.family.embed_positions)(positions)
        return part(self.body, self.family.embed_dropout)(x)
