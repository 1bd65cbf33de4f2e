"""A model's configuration, without its weights, and which of the four kinds of model it describes."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

from tunefork.models.families.record import family_of
from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base, describe_head, trained_class
from tunefork.models.loading.hub import ADAPTER_CONFIG, CONFIG_FILE
from tunefork.models.loading.load_errors import while_loading
from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import describe

Kind = Literal["causal", "masked", "classifier", "encoder"]
_BUILT_IN_KERNELS = {
    "_attn_implementation": ("eager", "sdpa"),
    "_experts_implementation": ("eager", "batched_mm", "grouped_mm"),
}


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


def load_config(source: Any) -> Any:
    """The config of a model in memory, a folder or a Hub name. For adapters it is their base's, with their labels."""
    if isinstance(source, torch.nn.Module):
        if not hasattr(without_wrapper(source), "config"):
            raise TuneforkError(f"{describe(source)} is not a `transformers` model", "Pass one, or its name or folder.")
        return without_wrapper(source).config
    if not isinstance(source, str | os.PathLike):
        problem = f"the model is a {type(source).__name__}, and not a model, a Hub name or a folder"
        raise TuneforkError(problem, "Pass one of those, and a tokenizer apart from it as `tokenizer`.")
    name = str(source)
    with while_loading("model", name):
        hub.fetch(name, CONFIG_FILE, ADAPTER_CONFIG)
    base = adapter_base(name)
    name = base or name
    with while_loading("model", name):
        if not (files := hub.fetch(name, CONFIG_FILE)):
            problem = f"{name} holds no model: it has no {CONFIG_FILE}"
            raise TuneforkError(problem, "Name a folder that a model was saved to.")
        file = files[0]
        saved_as = json_value(file, "architectures")
        if saved_as and not json_value(file, "model_type"):  # written before 2020
            config = getattr(transformers, saved_as[0]).config_class.from_pretrained(file.parent)
        else:
            config = transformers.AutoConfig.from_pretrained(file.parent, trust_remote_code=False)
    config.name_or_path = name
    if base:
        with while_loading("adapter", str(source)):
            describe_head(config, str(source))
    return with_built_in_kernels(config)


def with_built_in_kernels(config: Any) -> Any:
    """Drop from `config` any kernel that it names on the Hub, which `transformers` would download and run."""
    for setting, built_in in _BUILT_IN_KERNELS.items():
        named = getattr(config, setting, None)
        setattr(config, setting, named if named in built_in else None)  # which also sets that of each sub-config
    return config


def json_value(file: Path, key: str) -> Any:
    """The value of `key` in a JSON file, or None where either is missing."""
    return json.loads(file.read_text(encoding="utf-8")).get(key) if file.is_file() else None


def trained_as(name: str) -> Kind:
    """The kind of model that adapters were trained in. Under a head that no command uses, it is an encoder."""
    kinds: dict[str, Kind] = {
        "ForSequenceClassification": "classifier",
        "ForCausalLM": "causal",
        "ForMaskedLM": "masked",
    }
    return kinds.get(trained_class(name), "encoder")
