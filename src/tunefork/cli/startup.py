"""A quicker start and end for the command line. These change the whole process, so the library does none of them."""

import atexit
import gc
import hashlib
import marshal
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.user_code import imported_files

FORMAT_VERSION = 1
_SCANNING_MODULE, _SCAN = "transformers.utils.import_utils", "create_import_structure_from_path"


def hasten() -> None:
    gc.callbacks.append(_ImportsSpared())
    atexit.register(_end)
    sys.meta_path.insert(0, _ScanFinder())


def _end() -> None:
    """The interpreter's last search for garbage is slow, but only it writes out files that a user's code left open."""
    if imported_files:
        gc.callbacks[:] = [callback for callback in gc.callbacks if not isinstance(callback, _ImportsSpared)]
        gc.unfreeze()
    else:
        gc.freeze()


class _ImportsSpared:
    """PyTorch and `transformers` import a million objects that never die, and each full collection would visit all.

    Once modules stop arriving, garbage is collected as usual.
    """

    modules = 0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and len(sys.modules) != self.modules:
            self.modules = len(sys.modules)
            gc.freeze()


class _ScanFinder(MetaPathFinder):
    """On import, `transformers` reads all its 3,000 model files twice to list their names. The list is kept instead."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _SCANNING_MODULE else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _ScanLoader(name, spec.loader.path)
        return spec


class _ScanLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if hasattr(module, _SCAN):
            setattr(module, _SCAN, remembered(getattr(module, _SCAN), Path(self.path)))


def remembered(scan: Callable[..., Any], source: Path) -> Callable[..., Any]:
    """`scan`, which is written in `source`. Its list of all models holds until that file or any of theirs changes."""
    models, listed = source.parents[1] / "models", b""

    def scan_once(*args: Any, **kwargs: Any) -> Any:
        nonlocal listed
        if kwargs or len(args) != 1 or Path(args[0]) not in (models, models / "__init__.py"):
            return scan(*args, **kwargs)
        try:
            listed = listed or _stored(lambda: marshal.dumps(scan(*args)), models, source)
        except (OSError, RuntimeError, ValueError):  # no home folder, or a list that is not plain data
            return scan(*args)
        return marshal.loads(listed)

    return scan_once


def _stored(make: Callable[[], bytes], models: Path, source: Path) -> bytes:
    """The file starts with a digest of its content and of the state it was made from, so damage counts as change."""
    from tunefork.runtime.atomic import atomic_file
    from tunefork.runtime.cache import cache_folder

    file = cache_folder() / f"transformers-{hashlib.sha256(bytes(models)).hexdigest()[:16]}.names"
    state = ascii([FORMAT_VERSION, sys.version, source.stat().st_mtime_ns, _state(models)]).encode()
    with suppress(OSError):
        digest, _, content = file.read_bytes().partition(b"\n")
        if digest == hashlib.sha256(state + content).hexdigest().encode():
            return content
    content = make()
    with suppress(OSError, TuneforkError), atomic_file(file) as partial:
        partial.write_bytes(hashlib.sha256(state + content).hexdigest().encode() + b"\n" + content)
    return content


def _state(folder: str | Path) -> list[object]:
    with os.scandir(folder) as entries:
        return [
            (entry.name, _state(entry.path) if entry.is_dir() else (entry.stat().st_size, entry.stat().st_mtime_ns))
            for entry in sorted(entries, key=lambda entry: entry.name)
            if entry.name != "__pycache__"
        ]
