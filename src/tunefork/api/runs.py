"""A command's arguments as a run folder stores them."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from tunefork.data.options import ReadOptions
from tunefork.runtime.user_code import describe, names_a_function

_SOURCES = ("model", "tokenizer", "classifier", "judge_model", "reward")
_FILES = ("data", "eval", "out")
# These may differ when a run is resumed. The data is compared by its rows, not by its name or how it is read.
_NOT_OF_THE_RUN = (
    *_FILES,
    *(field.name for field in fields(ReadOptions)),
    *("text", "label", "ids"),
    *("device", "precision", "accumulate", "save_every", "resume", "config", "work_dir"),
)


def run_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What must be the same for a run to go on, as JSON values."""
    return {name: _stored(name, value) for name, value in arguments.items() if name not in _NOT_OF_THE_RUN}


def run_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The config file that repeats a run from any folder. Objects in memory have to be passed again."""
    return {
        name: _stored(name, value)
        for name, value in arguments.items()
        if value is not None
        and name not in ("resume", "config", "work_dir")
        and (name not in (*_SOURCES, *_FILES) or isinstance(value, str | os.PathLike))
    }


def _stored(name: str, value: Any) -> Any:
    if value is None or (isinstance(value, str) and value == "-"):
        return value
    if name in (*_SOURCES, *_FILES):
        source = describe(value[0] if isinstance(value, tuple) else value)
        is_local = name in _FILES or names_a_function(source) or Path(source).exists()
        return str(Path(source).expanduser().resolve()) if is_local else source
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    return value if isinstance(value, int | float | str) else str(value)  # a torch.device
