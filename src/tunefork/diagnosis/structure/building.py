"""The model to inspect. From a name or a folder it is built from its config alone, on the meta device."""

import os
from typing import Any

from torch import nn

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import blaming, load_function, names_a_function


def model_of(source: Any) -> tuple[nn.Module, Any]:
    """The model, and its example inputs where the source has some."""
    if names_a_function(source):
        return _from_file(source)
    if isinstance(source, nn.Module):
        return _unwrapped(source), None
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "to_json_string"):
        raise TuneforkError(
            f"the model is a {type(source).__name__}", "Give an nn.Module, a Hub name, a folder or FILE.py:NAME."
        )
    from tunefork.diagnosis.structure.saved import saved_model  # it imports `transformers`, unlike a plain module

    return saved_model(source)


def ids_of(text: str, model: nn.Module, source: Any) -> list[int]:
    """`source` is a tokenizer, or what the model came from."""
    from tunefork.models.loading.tokenizer_files import load_tokenizer

    if isinstance(source, nn.Module) or names_a_function(source):
        source = getattr(model, "name_or_path", "")
        if not source:
            raise TuneforkError("the model does not say which tokenizer reads --prompt", "Name one with --tokenizer.")
    return load_tokenizer(source, getattr(model, "config", None))(text, verbose=False)["input_ids"]


def _from_file(source: str) -> tuple[nn.Module, Any]:
    found: Any = load_function(source)
    if not isinstance(found, nn.Module):
        with blaming(f"calling {source}"):
            found = found()
    model, inputs = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
    if not isinstance(model, nn.Module):
        raise TuneforkError(
            f"{source} gave a {type(model).__name__}, not an nn.Module",
            "Name a module, a class, or a function that returns a module or (module, example inputs).",
        )
    return _unwrapped(model), inputs


def _unwrapped(model: nn.Module) -> nn.Module:
    """Without `torch.compile`, which would compile the recording, and the wrappers that talk to other devices."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(inner) if (inner := model._modules.get("_orig_mod")) is not None else model
