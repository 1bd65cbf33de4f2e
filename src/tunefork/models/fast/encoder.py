"""The packed forward pass of encoders like BERT and ModernBERT."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.models.families.record import EncoderFamily
from tunefork.models.fast.attention import attend, attention_weights
from tunefork.models.fast.dense import input_dtype
from tunefork.models.fast.layer import Layer, fast_family, layers_of, part
from tunefork.models.fast.rotary import Rotary
from tunefork.models.limits import first_position
from tunefork.models.packing import Packed

Watch = Callable[[Iterator[Tensor]], None]  # is given each layer's `attention_weights`


class Encoder:
    """Runs the body of `model` (its `base_model`). Dropout follows the model's mode. Raises `NoFastPath`."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        body = model.base_model
        self.family = family = fast_family(body, EncoderFamily)
        self.layers, self.dtype = layers_of(body, family, dtype), input_dtype(dtype)
        self.embeddings, self.embed_proj = body.embeddings, getattr(body, family.embed_proj or "", nn.Identity())
        self.position_bias = part(body, family.position_bias) if family.position_bias else None
        self.rotary = Rotary(part(body, family.rotary_emb), self.layers, self.dtype) if family.rotary_emb else None
        self.final_norm = part(body, family.final_norm) if family.final_norm else None
        self.first_position = first_position(body)

    def states(self, batch: Packed, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`, which saves most of a layer."""
        return deque(self.layer_states(batch, at), maxlen=1)[0]

    def layer_states(self, batch: Packed, at: Tensor | None = None, watch: Watch | None = None) -> Iterator[Tensor]:
        """The states of the embeddings, and then after each layer. A layer runs only when it is asked for."""
        yield (x := self.embed_proj(self._embed(batch)))
        bias = self.position_bias and self.position_bias(x.new_empty(1, max(batch.lengths)))  # it reads only the shape
        rotations = self.rotary(x, batch.positions) if self.rotary else {}
        for layer in self.layers:
            repeats = self._repeats(batch) if layer is self.layers[0] else None
            query, key, value = self._qkv(layer, layer.attention_norm(x) if self.final_norm else x, repeats)
            query, key = layer.prepare(query, key, rotations.get(layer.layer_type))
            dropout, window = layer.attention_dropout, layer.window
            if watch is not None:
                watch(attention_weights(batch, query, key, bias, window))
            mixed = attend(batch, query, key, value, causal=False, dropout=dropout, bias=bias, window=window)
            if at is not None and layer is self.layers[-1]:
                x, mixed = x.index_select(0, at), mixed.index_select(0, at)
            x = x + layer.o_dropout(layer.o_proj(mixed))
            if self.final_norm:
                x = x + layer.mlp(layer.mlp_norm(x))
                yield self.final_norm(x) if layer is self.layers[-1] else x
            else:
                x = layer.attention_norm(x)
                yield (x := layer.mlp_norm(x + layer.mlp(x)))

    def _qkv(self, layer: Layer, x: Tensor, repeats: tuple[Tensor, Tensor] | None) -> Sequence[Tensor]:
        if repeats is None:
            return layer.qkv(x.to(self.dtype))
        return [heads.index_select(0, repeats[1]) for heads in layer.qkv(x.index_select(0, repeats[0]).to(self.dtype))]

    def _repeats(self, batch: Packed) -> tuple[Tensor, Tensor] | None:
        """Where each distinct input vector is, and which one each token has. None unless most repeat, as in `pll`."""
        if not batch.ids.is_cpu or torch.is_grad_enabled() or self.embeddings.training or batch.types is not None:
            return None
        keys = batch.ids  # rotary positions come after the projections
        if not self.rotary:
            keys = keys * self.embeddings.position_embeddings.num_embeddings + self._positions(batch)
        _, places, which = np.unique(keys.numpy(), return_index=True, return_inverse=True)
        return (batch.index(places), batch.index(which)) if 2 * len(places) < len(keys) else None

    def _embed(self, batch: Packed) -> Tensor:
        tables = self.embeddings
        if self.rotary:
            return tables(batch.ids)
        x = tables.word_embeddings(batch.ids)
        if hasattr(tables, "token_type_embeddings"):
            x = x + tables.token_type_embeddings(batch.ids.new_zeros(1) if batch.types is None else batch.types)
        return tables.dropout(tables.LayerNorm(x + tables.position_embeddings(self._positions(batch))))

    def _positions(self, batch: Packed) -> Tensor:
        if not self.first_position:
            return batch.positions
        # RoBERTa counts from its padding id plus one, and does not count a padding token inside a row.
        padding_id = self.first_position - 1
        counted = (batch.ids != padding_id).long()
        count = counted.cumsum(0)
        row_start = torch.arange(len(count), device=count.device) - batch.positions
        return (count - (count - counted)[row_start]) * counted + padding_id
