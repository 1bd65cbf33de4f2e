"""BERT, and the families that differ from it only in their heads or positions."""

from dataclasses import replace

from tunefork.models.families.record import EncoderFamily, register

_LAYERS = EncoderFamily(
    needs={"is_decoder": False, "position_embedding_type": "absolute"},
    layers="encoder.layer",
    qkv_proj=("attention.self.query", "attention.self.key", "attention.self.value"),
    head_size="attention.self.attention_head_size",
    attention_dropout="attention.self.dropout",
    o_proj="attention.output.dense",
    o_dropout="attention.output.dropout",
    attention_norm="attention.output.LayerNorm",
    up_proj="intermediate.dense",
    down_proj="output.dense",
    down_dropout="output.dropout",
    mlp_norm="output.LayerNorm",
)
BERT = replace(
    _LAYERS,
    mlm_head=("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"),
    classify=lambda model, first: model.classifier(model.dropout(model.bert.pooler(first))),
    classifier_dense="bert.pooler.dense",
)
ROBERTA = replace(
    _LAYERS,
    mlm_head=("lm_head.dense", "lm_head.layer_norm"),
    mlm_activation=lambda config: "gelu",
    classifier_dense="classifier.dense",
)
MPNET = replace(
    _LAYERS,
    position_bias="encoder.compute_position_bias",
    qkv_proj=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    head_size="attention.attn.attention_head_size",
    attention_dropout="attention.attn.dropout",
    o_proj="attention.attn.o",
    o_dropout="attention.dropout",
    attention_norm="attention.LayerNorm",
    classifier_dense="classifier.dense",
)
register(BERT, "bert")
register(ROBERTA, "roberta", "camembert", "xlm-roberta")
register(MPNET, "mpnet")
register(replace(_LAYERS, embed_proj="embeddings_project", pretraining_predicts_tokens=False), "electra")
