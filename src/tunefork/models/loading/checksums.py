"""Checksums by which a run, or a set of adapters, notices that its base model has changed."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tunefork.data.checksums import checksum, file_checksum
from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base, adapter_weights
from tunefork.models.loading.configs import load_config
from tunefork.models.loading.hub import BASE_CHECKSUM_FILE, CONFIG_FILE
from tunefork.models.loading.load_errors import while_loading
from tunefork.models.loading.sentence_folder import read_settings
from tunefork.models.loading.untrained import is_bare_config
from tunefork.models.loading.weight_files import weight_names
from tunefork.runtime.errors import TuneforkError


def model_checksum(source: Any) -> str:
    """A checksum of a model's weight files, which are downloaded if need be, or of its parameters if it is in memory.

    That of adapters covers their base too. Where there are no weights, it is that of the config.
    """
    if isinstance(source, transformers.PretrainedConfig):
        return checksum([source.to_json_string().encode()])
    if isinstance(source, torch.nn.Module):
        # Sorted, since releases of `transformers` differ in how they name and order the parameters.
        arrays = (weight.detach().cpu().float().contiguous().numpy() for weight in source.parameters())
        return checksum(sorted(checksum([array]).encode() for array in arrays))
    return file_checksum([Path(source)] if is_bare_config(source) and Path(source).is_file() else _files(source))


def check_base(name: str, base: str) -> None:
    """Refuse the adapters `name` if they were trained on other weights than `base` has now."""
    stored = hub.file_at_hand(name, BASE_CHECKSUM_FILE)
    if stored and stored.read_bytes().strip() != model_checksum(base).encode():
        raise TuneforkError(
            f"the weights of {base} have changed since the adapters {name} were trained on them",
            "On other weights the adapters would give wrong results.",
            f"Put the old base model back, or tune again. If it was only saved anew, delete {stored}.",
        )


def _files(source: Any) -> list[Path]:
    name = str(source)
    try:
        config = load_config(source)
    except TuneforkError:
        if not hub.at_hand(name) or not (found := read_settings(name)) or found[0] == name:
            raise
        return _files(found[0])  # old sentence-transformers folders keep the transformer in a folder of its own
    with while_loading("model", name):
        base = adapter_base(name) or name
        files = hub.fetch(base, *weight_names(config)) or hub.fetch(base, CONFIG_FILE)
        return [*files, adapter_weights(name)] if adapter_base(name) else files
