"""The record of a model family. Its strings are attribute paths, such as "mlp.up_proj", or None for a missing part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Family:
    """What even the plain `transformers` path must know. The defaults are safe for any model."""

    ignores_padding: bool = False  # it leaks into some models, through convolutions or Fourier transforms
    positions_from_mask: bool = False  # it takes no position ids, and can still decode prompts padded on the left
    masks_cache: bool = True  # its attention mask covers the cached tokens too, and not only the new ones
    # Its cache holds rows that can be copied and dropped, rows that cannot, or one row. None where it is of no use.
    cache: Literal["rows", "fixed rows", "one row"] | None = "rows"
    pretraining_predicts_tokens: bool = True


@dataclass(frozen=True, kw_only=True)
class FastFamily(Family):
    """The parts that encoders and decoders share. From `qkv_proj` on, the paths start in one layer."""

    ignores_padding: bool = True
    needs: Mapping[str, object] = field(default_factory=dict)  # a config with other values takes the plain path
    activation: str = "hidden_act"  # in the config
    rotary_emb: str | None = None  # in the body, which is the model's `base_model`
    layers: str  # in the body
    qkv_proj: tuple[str, ...]  # three layers, or one that is fused
    head_size: str
    qk_norm: tuple[str, str] | None = None  # on each head's query and key, before their rotation
    layer_type: str | None = None  # what `rotary_emb` is told, where its angles differ between layers
    attention_scale: str | None = None  # of the scores, where it may differ from 1 / sqrt(head_size)
    window: str | None = None  # None, or the distance from which a token no longer sees another
    attention_dropout: str  # a module or a number
    o_proj: str
    o_dropout: str | None = None
    o_norm: str | None = None  # on the output of attention, before it joins the residual
    attention_norm: str
    gate_proj: str | None = None
    up_proj: str
    fused_gate: tuple[str, str] | None = None  # where `up_proj` first gives the gate: its activation, and a dropout
    down_proj: str
    down_dropout: str | None = None
    down_norm: str | None = None  # the same for the MLP
    mlp_norm: str


@dataclass(frozen=True, kw_only=True)
class DecoderFamily(FastFamily):
    """Causal attention, with a norm before each half of a layer. These paths start in the body."""

    embed_tokens: str
    embed_positions: str | None = None
    embed_dropout: str | None = None
    final_norm: str
    first_token_in_floats: bool = False  # its MLP's features are thousands of times the others, too large for int8


@dataclass(frozen=True, kw_only=True)
class EncoderFamily(FastFamily):
    """Attention in both directions. Without `rotary_emb`, the embeddings are BERT's."""

    final_norm: str | None = None  # in the body. With it, a norm comes before each half of a layer, and not after.
    embed_proj: str | None = None  # in the body, which may lack it
    position_bias: str | None = None  # in the body: a function that gives what is added to the attention scores
    mlm_head: tuple[str, str] | None = None  # in a masked model: the linear layer and the norm before the output layer
    mlm_activation: Callable[[Any], str] | None = None  # from the config: between those two, if not `activation`
    classify: Callable[[Any, Any], Any] = lambda model, first: model.classifier(first)  # [rows, 1, width] to logits
    classifies_mean: Callable[[Any], bool] = lambda config: False  # `classify` takes the mean state, not the first
    classifier_dense: str | None = None  # in a classifier: its head's first linear layer, if mean pooling can be added
    classifier_shift: float = 0.0  # the input near which the activation after that layer is linear


FAMILIES: dict[str, Family] = {}


def register(family: Family, *model_types: str) -> None:
    """Make `family` the record of the configs that have one of these values of `model_type`."""
    FAMILIES.update(dict.fromkeys(model_types, family))


def family_of(config: Any) -> Family:
    return FAMILIES.get(config.model_type, Family())
