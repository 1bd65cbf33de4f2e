"""Paths as a run stores them, so that a folder which is shared tells nothing about the machine that made it.

A path in the same part of the disk is stored from the run's folder, as `{here}/../rows.csv`. The way to any other
path would spell out the whole of it. That one is noted in the user's cache, and stored as `{elsewhere:KEY}/rows.csv`.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from tunefork.runtime.atomic import write_text
from tunefork.runtime.cache import cache_folder
from tunefork.runtime.errors import TuneforkError, flag

MODELS = ("model", "tokenizer", "classifier", "judge_model", "reward")  # options that may hold a path
FILES = ("data", "eval", "out")  # options that hold a path whenever they hold text
_STORED = re.compile(r"(?s)\{(?:here|elsewhere:(?P<key>[0-9a-f]+))\}/?(?P<rest>.*)")


def stored(path: Path, folder: Path) -> str:
    """Spell `path` for a file in `folder`."""
    path, folder = path.resolve(), folder.resolve()
    shared = next((one for one in (folder, *folder.parents) if path.is_relative_to(one)), None)
    if shared is None or shared == shared.parent or shared in Path(os.path.expanduser("~")).parents:  # noqa: PTH111
        return f"{{elsewhere:{remember(path.parent)}}}/{path.name}"
    return Path("{here}", os.path.relpath(path, folder)).as_posix()


def located(option: str, value: object, folder: Path) -> object:
    """Undo `stored` for an option that was read from a file in `folder`. Any other value stays as it is."""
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
