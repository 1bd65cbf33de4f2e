"""Checkpoints from before safetensors. They are pickles, so they go through the allow-list reader.

`torch.load` is never called: below PyTorch 2.6, which DirectML forces, a file can make it run code even with
`weights_only`, and `transformers` refuses such checkpoints there.
"""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from torch import Tensor

from tunefork.data.unpickling import ForbiddenName, load_pickles, load_torch_archive, unwrap
from tunefork.runtime.errors import TuneforkError

_SAFE = ("model.safetensors", "model.safetensors.index.json")
_WHOLE, _INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"


def from_pretrained(auto_class: Any, name: str, config: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model of a Hub name or a folder in fp32, and the report of `transformers` on its missing and unused keys."""
    options |= {"config": config, "dtype": torch.float32, "output_loading_info": True}
    options["use_kernels"] = (
        False  # or it downloads compiled code from the Hub, and refuses devices that it has none for
    )
    files = _pickles_of(name)
    if not files or type(config) not in auto_class._model_mapping:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    weights = {key: tensor for file in files for key, tensor in read_pickled_weights(file).items()}
    with torch.device("meta"):
        model_class = type(auto_class.from_config(config, trust_remote_code=False))
    model, report = model_class.from_pretrained(None, state_dict=weights, **options)
    model.name_or_path = model.config.name_or_path = name
    if model.can_generate():
        with suppress(OSError):  # the file is optional
            model.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return model, report


def read_pickled_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a state dict that `torch.save` wrote, in its zip layout or the one before it."""
    try:
        stored = dict(_load(path).items())
        # One at a time, so that the file's bytes are freed as their copies are made.
        arrays = ((key, unwrap(stored.pop(key))) for key in list(stored))
        weights = {key: torch.from_numpy(array.copy()) for key, array in arrays if isinstance(array, np.ndarray)}
    except ForbiddenName as error:
        raise TuneforkError(
            f"{path} needs {str(error)[:100]!r} to load, which is not a tensor",
            "Loading it would run code from the file, and tunefork never does that.",
            "If you trust the file, load it yourself and write it again with save_pretrained.",
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise TuneforkError(
            f"cannot read the weights in {path}: {error or type(error).__name__}",
            "The file is damaged, cut short, or not a state dict. A clone made without Git LFS holds only pointers.",
            "Download or save it again.",
        ) from error
    if not weights:
        raise TuneforkError(
            f"{path} holds no tensors by name",
            "It may be a training checkpoint, with the weights under one of its keys.",
            "Save model.state_dict() alone, or use save_pretrained.",
        )
    return weights


@contextmanager
def safe_adapter(folder: str) -> Iterator[str]:
    """A folder from which PEFT loads the same adapters without `torch.load`."""
    pickled = Path(folder) / "adapter_model.bin"
    if not pickled.is_file() or pickled.with_suffix(".safetensors").is_file():
        yield folder
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as copy:
        shutil.copy(Path(folder) / "adapter_config.json", copy)
        safetensors.torch.save_file(read_pickled_weights(pickled), Path(copy) / "adapter_model.safetensors")
        yield copy


def _load(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not is_zip:
            return load_pickles(file)[0]
        with zipfile.ZipFile(file) as archive:
            return load_torch_archive(archive)


def _pickles_of(name: str) -> list[Path]:
    """The files that hold the weights, unless there are safetensors."""
    if not Path(name).is_dir() and any(isinstance(try_to_load_from_cache(name, file), str) for file in _SAFE):
        return []  # without asking the Hub
    if any(_fetch(name, file) for file in _SAFE):
        return []
    if whole := _fetch(name, _WHOLE):
        return [whole]
    if not (index := _fetch(name, _INDEX)):
        return []
    paths = []
    for shard in sorted(set(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())):
        if Path(shard).name != shard or not (path := _fetch(name, shard)):
            raise TuneforkError(f"{name} lacks {shard!r}, which its {_INDEX} names", "Download or save it again.")
        paths.append(path)
    return paths


def _fetch(name: str, file: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    found = transformers.utils.cached_file(
        name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
    )
    return Path(found) if found else None
