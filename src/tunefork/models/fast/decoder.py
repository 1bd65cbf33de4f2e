"""The packed forward passes of GPT-2 and the Llama family.

Each takes its attention as a function, so one pass serves training, scoring and decoding from a cache.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tunefork.models.fast import tape
from tunefork.models.fast.dense import Dense, NoFastPath, activation_named, input_dtype, unpacked

Attention = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""(layer number, query, key, value, dropout): [tokens, heads, size] each, to [tokens, heads * size]."""


class Gpt2:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        config = model.config
        if not config.scale_attn_weights or config.scale_attn_by_inverse_layer_idx or config.add_cross_attention:
            raise NoFastPath("a variant of GPT-2's attention")
        activation = activation_named(config.activation_function)
        self.body, self.heads = model.transformer, config.n_head
        self.layers = [
            (
                block,
                Dense(block.attn.c_attn, dtype),
                Dense(block.attn.c_proj, dtype),
                Dense(block.mlp.c_fc, dtype, activation),
                Dense(block.mlp.c_proj, dtype),
            )
            for block in self.body.h
        ]

    def __call__(self, ids: Tensor, positions: Tensor, attention: Attention, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`."""
        x = self.body.drop(self.body.wte(ids) + self.body.wpe(positions))
        for number, (block, project, merge, widen, narrow) in enumerate(self.layers):
            query, key, value = project(block.ln_1(x)).unflatten(1, (3, self.heads, -1)).unbind(1)
            mixed = attention(number, query, key, value, block.attn.attn_dropout.p if block.training else 0.0)
            if at is not None and number == len(self.layers) - 1:
                x, mixed = _only(at, x, mixed)
            x = x + block.attn.resid_dropout(merge(mixed))
            x = x + block.mlp.dropout(narrow(widen(block.ln_2(x))))
        return self.body.ln_f(x)


class _Gated:
    def __init__(self, mlp: Any, dtype: torch.dtype, activation: str) -> None:
        self.gate = Dense(mlp.gate_proj, dtype, activation)
        self.widen, self.narrow = Dense(mlp.up_proj, dtype), Dense(mlp.down_proj, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return self.narrow(self.gate(x) * self.widen(x))


class Llama:
    """Llama, and Mistral and Qwen2 where they use no sliding window."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        config, self.body, self.dtype = model.config, model.model, input_dtype(dtype)
        if getattr(config, "sliding_window", None) or self.body.rotary_emb.rope_type in ("dynamic", "longrope"):
            raise NoFastPath("attention that depends on the length of the batch")
        activation = activation_named(config.hidden_act)
        self.is_int8 = dtype == torch.int8
        self.head_size: int = self.body.layers[0].self_attn.head_dim
        self.layers = [
            (
                block,
                [Dense(getattr(block.self_attn, name), dtype) for name in ("q_proj", "k_proj", "v_proj")],
                Dense(block.self_attn.o_proj, dtype),
                _Gated(block.mlp, dtype, activation),
                _Gated(block.mlp, self.dtype, activation),
            )
            for block in self.body.layers
        ]

    def __call__(self, ids: Tensor, positions: Tensor, attention: Attention, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`."""
        x = self.body.embed_tokens(ids)
        cos, sin = (angles[0, :, None].to(self.dtype) for angles in self.body.rotary_emb(x, positions[None]))
        half = self.head_size // 2
        # A row's first token grows features thousands of times the others. In int8 it would cause most of the error.
        firsts = (positions == 0).nonzero().squeeze(1) if self.is_int8 else None
        signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        for number, (block, projections, merge, gated, gated_in_floats) in enumerate(self.layers):
            normed = block.input_layernorm(x).to(self.dtype)
            query, key, value = (project(normed).unflatten(1, (-1, self.head_size)) for project in projections)
            query, key = (torch.addcmul(part * cos, part.roll(half, -1), signed_sin) for part in (query, key))
            mixed = attention(number, query, key, value, block.self_attn.attention_dropout if block.training else 0.0)
            if at is not None and number == len(self.layers) - 1:
                (x, mixed), firsts = _only(at, x, mixed), None
            x = x + merge(mixed)
            normed = block.post_attention_layernorm(x).to(self.dtype)
            change = gated(normed)
            if firsts is not None and len(firsts):
                with unpacked():
                    change[firsts] = gated_in_floats(normed[firsts])
            x = x + change
        return self.body.norm(x)


def _only(at: Tensor, x: Tensor, mixed: Tensor) -> tuple[Tensor, Tensor]:
    """After the last attention, the other tokens are no longer needed."""
    tape.narrow(at)
    return x.index_select(0, at), mixed.index_select(0, at)


Decoder = Gpt2 | Llama

_DECODERS: dict[str, type[Decoder]] = {
    "GPT2LMHeadModel": Gpt2,
    "LlamaForCausalLM": Llama,
    "MistralForCausalLM": Llama,
    "Qwen2ForCausalLM": Llama,
}


def decoder_for(model: Any, dtype: torch.dtype) -> Decoder:
    """Raises `NoFastPath` for any other class, subclasses included: they may have changed the forward pass."""
    kind = type(model)
    if kind.__name__ not in _DECODERS or not kind.__module__.startswith("transformers."):
        raise NoFastPath(kind.__name__)
    return _DECODERS[kind.__name__](model, dtype)
