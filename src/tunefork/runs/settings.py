"""A run's options as it stores them, and the sentences that say how two sets of them differ."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from tunefork.runs import places
from tunefork.runtime.errors import flag
from tunefork.runtime.user_code import describe, names_a_function

IN_MEMORY = "{in memory}"  # begins the stored name of an object, which has to be passed again


def as_stored(values: Mapping[str, Any], folder: Path, built_in: Collection[str] = ()) -> dict[str, Any]:
    """The options as JSON values, with no absolute path. The models in `built_in` are names that mean no folder."""
    return {name: _stored(name, value, folder, built_in) for name, value in values.items()}


def config_text(command: str, settings: Mapping[str, Any]) -> str:
    """The config file that repeats a run."""
    options = {name: value for name, value in settings.items() if value is not None and not is_in_memory(value)}
    if "epochs" in options:
        options.pop("steps", None)  # they follow from it
    return f"# Repeat this run with: tunefork {command} --config config.toml --out ...\n{tomli_w.dumps(options)}"


def is_in_memory(value: object) -> bool:
    return isinstance(value, str) and value.startswith(IN_MEMORY)


def short_name(stored: str) -> str:
    """A stored model's Hub name, or the last part of its path."""
    return re.sub(r"^\{.*[}/]", "", stored)


def differences(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """A sentence for each setting that has changed. One that the stored run did not know yet has not."""
    return [
        f"The rows of {'DATA' if name == 'data' else '--eval'} have changed."
        if name in ("data", "eval")
        else f"{flag(name)} was {_shown(stored[name])} and is now {_shown(value)}."
        for name, value in settings.items()
        if name in stored and stored[name] != value
    ]


def _stored(name: str, value: Any, folder: Path, built_in: Collection[str]) -> Any:
    if value is None:
        return None
    if name in places.MODELS + places.FILES:
        value = value[0] if name == "classifier" and isinstance(value, tuple) else value
        if not isinstance(value, str | os.PathLike):
            return IN_MEMORY + Path(describe(value) if name in places.MODELS else "rows").name
        source, path = os.fspath(value), Path(value).expanduser()
        if names_a_function(source):
            places.remember(path.resolve())  # as code that this user has asked to run
        is_path = source != "-" if name in places.FILES else source not in built_in and path.exists()
        return places.stored(path, folder) if is_path or names_a_function(source) else source
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    return value if isinstance(value, int | float | str) else str(value)  # a torch.device


def _shown(value: object) -> str:
    return "not given" if value is None else repr(value)
