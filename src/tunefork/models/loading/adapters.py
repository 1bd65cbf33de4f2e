"""PEFT adapters in a folder or on the Hub: their base model, their weights, and putting them on it."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch

from tunefork.models.loading import hub
from tunefork.models.loading.hub import ADAPTER_CONFIG
from tunefork.models.loading.load_errors import needs_code, while_loading
from tunefork.models.loading.weight_files import read_pickled_weights
from tunefork.runtime.errors import TuneforkError

_SAFE, _PICKLED = "adapter_model.safetensors", "adapter_model.bin"
# With each of these PEFT imports a module, unpickles a file or loads a tokenizer that the config names.
_LOADS_MORE = ("megatron_config", "adapters", "prompt_tuning_init_state_dict_path", "tokenizer_name_or_path")


def adapter_base(name: str) -> str | None:
    """The base model's name, if `name` holds adapters. Of a Hub name, only what is cached counts."""
    if hub.file_at_hand(name, ADAPTER_CONFIG) is None:
        return None
    with while_loading("adapter", name):
        return str(adapter_settings(name)["base_model_name_or_path"])


def adapter_weights(name: str) -> Path:
    if not (files := hub.fetch(name, _SAFE, _PICKLED)):
        raise TuneforkError(f"{name} has an {ADAPTER_CONFIG} but no {_SAFE}", "Download or save it again.")
    return files[0]


def with_adapters(model: Any, name: str, *, trainable: bool = False) -> Any:
    import peft

    with while_loading("adapter", name):
        if (file := adapter_weights(name)).name == _SAFE:
            return peft.PeftModel.from_pretrained(model, str(file.parent), is_trainable=trainable)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as copy:  # PEFT would call `torch.load`
            shutil.copy(file.with_name(ADAPTER_CONFIG), copy)
            safetensors.torch.save_file(read_pickled_weights(file), Path(copy, _SAFE))
            return peft.PeftModel.from_pretrained(model, copy, is_trainable=trainable)


def adapter_settings(name: str) -> dict[str, Any]:
    settings = json.loads(hub.fetch(name, ADAPTER_CONFIG)[0].read_text(encoding="utf-8"))
    if unsafe := [key for key in _LOADS_MORE if settings.get(key)]:
        raise needs_code("adapter", name, f"Its {ADAPTER_CONFIG} sets {unsafe[0]!r}, which makes PEFT load more.")
    return settings
