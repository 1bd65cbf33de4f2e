"""ModernBERT."""

from tunefork.models.families.record import EncoderFamily, register

MODERNBERT = EncoderFamily(
    activation="hidden_activation",
    rotary_emb="rotary_emb",
    layers="layers",
    attention_norm="attn_norm",
    qkv_proj=("attn.Wqkv",),
    head_size="attn.head_dim",
    layer_type="attention_type",
    window="attn.sliding_window",
    attention_dropout="attn.attention_dropout",
    o_proj="attn.Wo",
    o_dropout="attn.out_drop",
    mlp_norm="mlp_norm",
    up_proj="mlp.Wi",
    fused_gate=("mlp.act", "mlp.drop"),
    down_proj="mlp.Wo",
    final_norm="final_norm",
    mlm_head=("head.dense", "head.norm"),
    mlm_activation=lambda config: config.classifier_activation,
    classify=lambda model, pooled: model.classifier(model.drop(model.head(pooled[:, 0]))),
    classifies_mean=lambda config: config.classifier_pooling == "mean",
)
register(MODERNBERT, "modernbert")
