"""A model's configuration, without its weights."""

import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base
from tunefork.models.loading.hub import ADAPTER_CONFIG, CONFIG_FILE
from tunefork.models.loading.load_errors import while_loading
from tunefork.models.plain import without_wrapper
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import describe

_BUILT_IN_KERNELS = {
    "_attn_implementation": ("eager", "sdpa"),
    "_experts_implementation": ("eager", "batched_mm", "grouped_mm"),
}


def load_config(source: Any) -> Any:
    """The config of a model in memory, a folder or a Hub name. For adapters it is that of their base model."""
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
    name = adapter_base(name) or name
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
