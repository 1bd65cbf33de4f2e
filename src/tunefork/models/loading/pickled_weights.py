"""Checkpoints from before safetensors. They are pickles, so they go through the allow-list reader.

`torch.load` is never called: below PyTorch 2.6, which DirectML forces, a file can make it run code even with
`weights_only`, and `transformers` refuses such checkpoints there.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunefork.data.unpickling import ForbiddenName, load_pickles, load_torch_archive, unwrap
from tunefork.runtime.errors import TuneforkError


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


def _load(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not is_zip:
            return load_pickles(file)[0]
        with zipfile.ZipFile(file) as archive:
            return load_torch_archive(archive)
