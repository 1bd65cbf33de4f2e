"""DistilBERT."""

from tunefork.models.families.record import EncoderFamily, register

DISTILBERT = EncoderFamily(
    needs={"is_decoder": False},
    activation="activation",
    layers="transformer.layer",
    qkv_proj=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    head_size="attention.attention_head_size",
    attention_dropout="attention.dropout",
    o_proj="attention.out_lin",
    attention_norm="sa_layer_norm",
    up_proj="ffn.lin1",
    down_proj="ffn.lin2",
    down_dropout="ffn.dropout",
    mlp_norm="output_layer_norm",
    mlm_head=("vocab_transform", "vocab_layer_norm"),
    classify=lambda model, first: model.classifier(model.dropout(model.pre_classifier(first[:, 0]).relu())),
    classifier_dense="pre_classifier",
    classifier_shift=0.5,
)
register(DISTILBERT, "distilbert")
