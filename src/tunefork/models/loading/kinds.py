"""What a model is for: the four kinds, and how a config tells them apart."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from transformers.models.auto import modeling_auto

from tunefork.models.families.record import family_of
from tunefork.runtime.errors import TuneforkError

Kind = Literal["causal", "masked", "classifier", "encoder"]


class About(NamedTuple):
    auto_class: Any
    wording: str
    example: str


KINDS: dict[Kind, About] = {
    "causal": About(modeling_auto.AutoModelForCausalLM, "a causal language model", "distilbert/distilgpt2"),
    "masked": About(modeling_auto.AutoModelForMaskedLM, "a masked language model", "FacebookAI/roberta-base"),
    "encoder": About(modeling_auto.AutoModel, "a text encoder", "sentence-transformers/all-MiniLM-L6-v2"),
    "classifier": About(
        modeling_auto.AutoModelForSequenceClassification,
        "a text classifier",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
}


def language_model_kind(config: Any) -> Kind | None:
    """Whether an architecture predicts the next token or fills masks."""
    if getattr(config, "is_encoder_decoder", False):
        return None
    decodes = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not decodes:
        return "masked"
    return "causal" if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES else None


def saved_kind(config: Any, classes: Sequence[str] | None) -> Kind:
    """The kind that the names of the model's classes show. Old configs name none, and are of language models."""
    if any("SequenceClassification" in name for name in classes or ()):
        return "classifier"
    heads = [name.rpartition("For")[2] for name in classes or () if "PreTrainedModel" not in name]
    pretraining_predicts = family_of(config).pretraining_predicts_tokens
    predicts = not classes or any("LM" in head or ("PreTraining" in head and pretraining_predicts) for head in heads)
    bare = modeling_auto.MODEL_MAPPING_NAMES.get(config.model_type) in (classes or ())  # as in XLMRobertaModel
    return (language_model_kind(config) if predicts and not bare else None) or "encoder"


def check_kind(name: str, config: Any, kind: Kind) -> None:
    found = language_model_kind(config)
    if kind in ("causal", "masked") and found != kind:
        _, wording, example = KINDS[kind]
        actual = KINDS[found].wording if found else f"a {config.model_type} model"
        why = {"causal": "Only a causal model writes text from left to right.", "masked": "It cannot fill masks."}[kind]
        raise TuneforkError(f"{name} is {actual}, not {wording}", why, f"Use {wording}, such as {example}.")
