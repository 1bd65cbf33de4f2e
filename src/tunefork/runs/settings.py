"""A run's options as it stores them, with no path that tells about the machine, and how two sets of them differ.

A path in the same part of the disk is stored from the run's folder, as `{here}/../rows.csv`. The way to any other
path would spell out the whole of it. That one is noted in the user's cache, and stored as `{elsewhere:KEY}/rows.csv`.
"""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from tunefork.runtime.atomic import write_text
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.user_code import describe, names_a_function

MODELS = ("model", "tokenizer", "classifier", "judge_model", "reward")  # options that may hold a path
FILES = ("data", "eval", "labels", "synthetic", "unlabelled", "out")  # options whose text is always a path
_STORED = re.compile(r"(?s)\{(?:here|elsewhere:(?P<key>[0-9a-f]+))\}/?(?P<rest>.*)")
IN_MEMORY = "{in memory}"  # begins the stored name of an object, which has to be passed again


def stored_path(path: Path, folder: Path) -> str:
    """Spell `path` for a file in `folder`."""
    path, folder = path.resolve(), folder.resolve()
    shared = next((one for one in (folder, *folder.parents) if path.is_relative_to(one)), None)
    if shared is None or shared == shared.parent or shared in Path(os.path.expanduser("~")).parents:  # noqa: PTH111
        return f"{{elsewhere:{remember(path.parent)}}}/{path.name}"
    return Path("{here}", os.path.relpath(path, folder)).as_posix()


def located(option: str, value: object, folder: Path) -> object:
    """Undo `stored_path` for an option that was read from a file in `folder`. Any other value stays as it is."""
    found = _STORED.fullmatch(value) if option in MODELS + FILES and isinstance(value, str) else None
    if found is None:
        return value
    if found["key"] is None:
        return os.path.normpath(folder.resolve() / found["rest"])
    try:
        return str(Path(_note(found["key"]).read_text(encoding="utf-8"), found["rest"]))
    except (OSError, RuntimeError) as error:  # the second where there is no home folder
        name = "DATA" if option == "data" else flag(option)
        raise TuneforkError(
            f"the run in {folder} does not say where its {name}, {found['rest']}, is",
            "Only the cache of the user who made the run has the whole path.",
            f"Give {name} in the call.",
        ) from error


def remember(path: Path) -> str:
    """Note in the cache that this user has named `path`, and return the key of the note."""
    with suppress(OSError, RuntimeError, TuneforkError):  # without the note, the user is asked for the path
        if not is_remembered(path):
            write_text(_note(_key(path)), str(path))
    return _key(path)


def is_remembered(path: Path) -> bool:
    with suppress(OSError, RuntimeError):
        return _note(_key(path)).is_file()
    return False


def _key(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]


def _note(key: str) -> Path:
    return cache_folder() / "places" / key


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
        f"The rows of {'DATA' if name == 'data' else flag(name)} have changed."
        if name in FILES
        else f"{flag(name)} was {_shown(stored[name])} and is now {_shown(value)}."
        for name, value in settings.items()
        if name in stored and stored[name] != value
    ]


def _stored(name: str, value: Any, folder: Path, built_in: Collection[str]) -> Any:
    if value is None:
        return None
    if name in MODELS + FILES:
        value = value[0] if name == "classifier" and isinstance(value, tuple) else value
        if not isinstance(value, str | os.PathLike):
            return IN_MEMORY + Path(describe(value) if name in MODELS else "rows").name
        source, path = os.fspath(value), Path(value).expanduser()
        if names_a_function(source):
            remember(path.resolve())  # as code that this user has asked to run
        is_path = source != "-" if name in FILES else source not in built_in and path.exists()
        return stored_path(path, folder) if is_path or names_a_function(source) else source
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    return value if isinstance(value, int | float | str) else str(value)  # a torch.device


def _shown(value: object) -> str:
    return "not given" if value is None else repr(value)
