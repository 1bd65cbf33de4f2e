"""A language model with random weights, from a configuration and a tokenizer."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from tunefork.models.loading.configs import load_config, with_built_in_kernels
from tunefork.models.loading.kinds import KINDS, Kind
from tunefork.models.loading.load_errors import quietly
from tunefork.models.special_tokens import end_token
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import seeded
from tunefork.runtime.user_code import describe

_WEIGHT_MARKS = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf", ".index"}


def is_bare_config(source: Any) -> bool:
    """A config object, a JSON file, or a folder with a config.json and no trace of weights in any format."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, transformers.PretrainedConfig)
    path = Path(source)
    if path.is_file():
        return path.suffix.lower() == ".json"
    return (path / "config.json").is_file() and not any(_WEIGHT_MARKS & {*file.suffixes} for file in path.iterdir())


def read_config(source: Any) -> Any:
    """The configuration of a bare config or of any model, as a copy."""
    if isinstance(source, transformers.PretrainedConfig):
        return copy.deepcopy(source)
    if not (is_bare_config(source) and Path(source).is_file()):
        return copy.deepcopy(load_config(source))
    try:
        values = json.loads(Path(source).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise TuneforkError(f"cannot read the model config {source}: {error}", "It must be JSON.") from error
    family = values.pop("model_type", None) if isinstance(values, dict) else None
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        found = "no model_type" if family is None else f"the unknown model_type {family!r}"
        raise TuneforkError(f"{source} has {found}", 'A config looks like {"model_type": "gpt2", "n_layer": 4}.')
    try:
        with quietly():
            return with_built_in_kernels(transformers.AutoConfig.for_model(family, **values))
    except Exception as error:
        raise _unusable(source, error) from error


def build(config: Any, kind: Kind, tokenizer: Any, seed: int, source: Any) -> Any:
    """The vocabulary and the special ids are the tokenizer's, whatever the config says."""
    text = config.get_text_config()
    text.vocab_size, text.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    text.bos_token_id = tokenizer.cls_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    text.eos_token_id = end_token(tokenizer)
    if kind == "causal" and text.pad_token_id in (text.bos_token_id, text.eos_token_id):
        text.pad_token_id = None  # the padding id's row of the embedding is zero, and gets no gradient
    for name in ("cls_token_id", "sep_token_id"):
        if hasattr(text, name):
            setattr(text, name, getattr(tokenizer, name))
    try:
        with quietly(), seeded(seed):
            return KINDS[kind].auto_class.from_config(config, dtype=torch.float32, trust_remote_code=False)
    except Exception as error:
        raise _unusable(source, error) from error


def _unusable(source: Any, error: Exception) -> TuneforkError:
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return TuneforkError(f"cannot build a model from the config of {describe(source)}", cause, "Correct the config.")
