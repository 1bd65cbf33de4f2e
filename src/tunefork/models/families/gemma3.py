"""Gemma 3's text models."""

from dataclasses import replace

from tunefork.models.families.llama import QWEN3
from tunefork.models.families.record import register

GEMMA3 = replace(
    QWEN3,
    needs={"use_bidirectional_attention": False, "attn_logit_softcapping": None, "final_logit_softcapping": None},
    activation="hidden_activation",
    layer_type="self_attn.layer_type",
    attention_scale="self_attn.scaling",
    o_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    down_norm="post_feedforward_layernorm",
)
register(GEMMA3, "gemma3_text")
