"""Llama, and Mistral and Qwen2 where they use no sliding window."""

from tunefork.models.families.record import DecoderFamily, register

LLAMA = DecoderFamily(
    needs={"sliding_window": None},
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
register(LLAMA, "llama", "mistral", "qwen2")
