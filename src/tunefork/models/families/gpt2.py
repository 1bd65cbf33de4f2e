"""GPT-2."""

from tunefork.models.families.record import DecoderFamily, register

GPT2 = DecoderFamily(
    needs={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    activation="activation_function",
    embed_tokens="wte",
    embed_positions="wpe",
    embed_dropout="drop",
    layers="h",
    attention_norm="ln_1",
    qkv_proj=("attn.c_attn",),
    head_size="attn.head_dim",
    attention_dropout="attn.attn_dropout",
    o_proj="attn.c_proj",
    o_dropout="attn.resid_dropout",
    mlp_norm="ln_2",
    up_proj="mlp.c_fc",
    down_proj="mlp.c_proj",
    down_dropout="mlp.dropout",
    final_norm="ln_f",
)
register(GPT2, "gpt2")
