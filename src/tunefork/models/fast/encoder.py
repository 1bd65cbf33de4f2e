"""The packed forward pass of the BERT family: BERT, RoBERTa, CamemBERT, XLM-R, DistilBERT, ELECTRA and MPNet."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.models.fast.attention import attend
from tunefork.models.fast.dense import Dense, NoFastPath, activation_named, input_dtype
from tunefork.models.packing import Packed

ROBERTA_FAMILY = ("roberta", "camembert", "xlm-roberta")


@dataclass(frozen=True)
class _Layer:
    query: Dense
    key: Dense
    value: Dense
    attention_dropout: nn.Dropout
    merge: Dense
    merge_dropout: nn.Module
    merge_norm: nn.LayerNorm
    widen: Dense
    narrow: Dense
    narrow_dropout: nn.Dropout
    narrow_norm: nn.LayerNorm


class Encoder:
    """Runs the body of `model` (its `base_model`). Dropout follows the model's mode. Raises `NoFastPath`."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        config, body = model.config, model.base_model
        if not type(body).__module__.startswith("transformers.") or getattr(config, "is_decoder", False):
            raise NoFastPath(type(body).__name__)
        if getattr(config, "position_embedding_type", "absolute") != "absolute":
            raise NoFastPath("relative positions")
        if config.model_type == "distilbert":
            activation = activation_named(config.activation)
            self.layers = [_distilbert_layer(layer, dtype, activation) for layer in body.transformer.layer]
        elif config.model_type in ("bert", "electra", "mpnet", *ROBERTA_FAMILY):
            activation = activation_named(config.hidden_act)
            self.layers = [_bert_layer(layer, dtype, activation) for layer in body.encoder.layer]
        else:
            raise NoFastPath(config.model_type)
        self.embeddings, self.widen_embeddings = body.embeddings, getattr(body, "embeddings_project", nn.Identity())
        self.heads: int = config.num_attention_heads
        self.padding_id: int | None = config.pad_token_id if config.model_type in ROBERTA_FAMILY else None
        self.position_bias = None
        if config.model_type == "mpnet":
            self.padding_id, self.position_bias = body.embeddings.padding_idx, body.encoder.compute_position_bias
        self.dtype = input_dtype(dtype)

    def states(self, batch: Packed, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`, which saves most of a layer."""
        return deque(self.layer_states(batch, at), maxlen=1)[0]

    def layer_states(self, batch: Packed, at: Tensor | None = None) -> Iterator[Tensor]:
        """The states of the embeddings, and then after each layer. A layer runs only when it is asked for."""
        yield (x := self.widen_embeddings(self._embed(batch)))
        bias = self.position_bias and self.position_bias(x.new_empty(1, max(batch.lengths)))  # it reads only the shape
        for layer in self.layers:
            parts = self._project(layer, x, self._repeats(batch) if layer is self.layers[0] else None)
            dropout = layer.attention_dropout.p if layer.attention_dropout.training else 0.0
            mixed = attend(batch, *parts, causal=False, dropout=dropout, bias=bias)
            if at is not None and layer is self.layers[-1]:
                x, mixed = x.index_select(0, at), mixed.index_select(0, at)
            x = layer.merge_norm(x + layer.merge_dropout(layer.merge(mixed)))
            x = layer.narrow_norm(x + layer.narrow_dropout(layer.narrow(layer.widen(x))))
            yield x

    def _project(self, layer: _Layer, x: Tensor, repeats: tuple[Tensor, Tensor] | None) -> list[Tensor]:
        """Queries, keys and values: [tokens, heads, size] each."""
        cast = (x if repeats is None else x.index_select(0, repeats[0])).to(self.dtype)
        parts = [dense(cast).unflatten(1, (self.heads, -1)) for dense in (layer.query, layer.key, layer.value)]
        return parts if repeats is None else [part.index_select(0, repeats[1]) for part in parts]

    def _repeats(self, batch: Packed) -> tuple[Tensor, Tensor] | None:
        """Masked copies of a row embed to almost the same vectors. Gives a place of each, and which each token has."""
        if not batch.ids.is_cpu or torch.is_grad_enabled() or self.embeddings.training or batch.types is not None:
            return None
        keys = batch.ids * self.embeddings.position_embeddings.num_embeddings + self._positions(batch)
        _, places, which = np.unique(keys.numpy(), return_index=True, return_inverse=True)
        return (batch.index(places), batch.index(which)) if 2 * len(places) < len(keys) else None

    def _embed(self, batch: Packed) -> Tensor:
        tables = self.embeddings
        x = tables.word_embeddings(batch.ids)
        if hasattr(tables, "token_type_embeddings"):
            x = x + tables.token_type_embeddings(batch.ids.new_zeros(1) if batch.types is None else batch.types)
        return tables.dropout(tables.LayerNorm(x + tables.position_embeddings(self._positions(batch))))

    def _positions(self, batch: Packed) -> Tensor:
        if self.padding_id is None:
            return batch.positions
        # RoBERTa counts from its padding id plus one, and does not count a padding token inside a row.
        counted = (batch.ids != self.padding_id).long()
        count = counted.cumsum(0)
        row_start = torch.arange(len(count), device=count.device) - batch.positions
        return (count - (count - counted)[row_start]) * counted + self.padding_id


def _bert_layer(layer: Any, dtype: torch.dtype, activation: str) -> _Layer:
    """MPNet has the same layer, with other names for the parts of its attention."""
    if hasattr(layer.attention, "attn"):
        attention, merging = layer.attention.attn, layer.attention
        query, key, value, merge = attention.q, attention.k, attention.v, attention.o
    else:
        attention, merging = layer.attention.self, layer.attention.output
        query, key, value, merge = attention.query, attention.key, attention.value, merging.dense
    return _Layer(
        query=Dense(query, dtype),
        key=Dense(key, dtype),
        value=Dense(value, dtype),
        attention_dropout=attention.dropout,
        merge=Dense(merge, dtype),
        merge_dropout=merging.dropout,
        merge_norm=merging.LayerNorm,
        widen=Dense(layer.intermediate.dense, dtype, activation),
        narrow=Dense(layer.output.dense, dtype),
        narrow_dropout=layer.output.dropout,
        narrow_norm=layer.output.LayerNorm,
    )


def _distilbert_layer(layer: Any, dtype: torch.dtype, activation: str) -> _Layer:
    return _Layer(
        query=Dense(layer.attention.q_lin, dtype),
        key=Dense(layer.attention.k_lin, dtype),
        value=Dense(layer.attention.v_lin, dtype),
        attention_dropout=layer.attention.dropout,
        merge=Dense(layer.attention.out_lin, dtype),
        merge_dropout=nn.Identity(),
        merge_norm=layer.sa_layer_norm,
        widen=Dense(layer.ffn.lin1, dtype, activation),
        narrow=Dense(layer.ffn.lin2, dtype),
        narrow_dropout=layer.ffn.dropout,
        narrow_norm=layer.output_layer_norm,
    )
