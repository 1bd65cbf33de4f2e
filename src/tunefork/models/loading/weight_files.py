"""A `transformers` model from its weight files. That library is given safetensors only.

Older checkpoints are pickles, and go through the allow-list reader. `torch.load` is never called: below PyTorch 2.6,
which DirectML forces, a file can make it run code even with `weights_only`.
"""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from torch import Tensor

from tunefork.data.unpickling import ForbiddenName, load_pickles, unwrap
from tunefork.models.loading import hub
from tunefork.runtime.errors import TuneforkError

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def weight_names(config: Any) -> tuple[str, ...]:
    """The names that the model's weight file may have, best first."""
    own_name = getattr(config, "transformers_weights", None)
    return (own_name,) if own_name else WEIGHT_FILES


def from_pretrained(auto_class: Any, name: str, config: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model of a Hub name or a folder in fp32, and the report of `transformers` on its missing and unused keys."""
    choices = weight_names(config)
    if not (files := hub.fetch(name, *choices)):
        raise TuneforkError(
            f"{name} holds no weights: it has no {' or '.join(choices[::2])}",
            "Name a folder that a model was saved to with save_pretrained.",
        )
    generates = auto_class is transformers.AutoModelForCausalLM
    generation_file = hub.fetch_optional(name, hub.GENERATION_FILE) if generates else None
    # Without `use_kernels=False` it downloads compiled code from the Hub, and refuses devices that it has none for.
    options |= {"config": config, "dtype": torch.float32, "output_loading_info": True, "use_kernels": False}
    # It would also load any adapters that it finds in the folder, pickled or not.
    if all(file.suffix == ".safetensors" for file in files) and not hub.file_at_hand(name, hub.ADAPTER_CONFIG):
        model, report = auto_class.from_pretrained(str(hub.at_hand(name)), trust_remote_code=False, **options)
    else:
        with torch.device("meta"):
            model_class = type(auto_class.from_config(config, trust_remote_code=False))
        weights = {key: tensor for file in files for key, tensor in read_weight_file(file).items()}
        model, report = model_class.from_pretrained(None, state_dict=weights, **options)
        if generation_file:
            model.generation_config = transformers.GenerationConfig.from_pretrained(generation_file.parent)
    model.name_or_path = model.config.name_or_path = name
    return model, report


def read_weight_file(file: Path) -> dict[str, Tensor]:
    return safetensors.torch.load_file(file) if file.suffix == ".safetensors" else read_pickled_weights(file)


def read_pickled_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a state dict that `torch.save` wrote, in its zip layout or the one before it."""
    try:
        with path.open("rb") as file:
            stored = dict(load_pickles(file)[0].items())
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
            f"cannot read the weights in {path}: {str(error) or type(error).__name__}",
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
