"""Llama, and the families that add only a sliding window or norms on queries and keys."""

from dataclasses import replace

from tunefork.models.families.record import DecoderFamily, register

LLAMA = DecoderFamily(
    embed_tokens="embed_tokens",
    rotary_emb="rotary_emb",
    layers="layers",
    attention_norm="input_layernorm",
    qkv_proj=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    head_size="self_attn.head_dim",
    attention_dropout="self_attn.attention_dropout",
    o_proj="self_attn.o_proj",
    mlp_norm="post_attention_layernorm",
    gate_proj="mlp.gate_proj",
    up_proj="mlp.up_proj",
    down_proj="mlp.down_proj",
    final_norm="norm",
    first_token_in_floats=True,
)
QWEN2 = replace(LLAMA, window="self_attn.sliding_window")
QWEN3 = replace(QWEN2, qk_norm=("self_attn.q_norm", "self_attn.k_norm"))
register(LLAMA, "llama")
register(replace(LLAMA, window="self_attn.config.sliding_window"), "mistral")
register(QWEN2, "qwen2")
register(QWEN3, "qwen3")
