"""Loading for a command that is called in a loop: what was named in the last calls stays in memory."""

import os
from pathlib import Path
from typing import Any

import torch

from tunefork.models.loading import Kind, Loaded, adapter_base, load

KEPT = 2  # so that a loop can set one model beside another

_kept: dict[tuple[object, ...], Any] = {}


def load_again(source: Any, kind: Kind, device: torch.device, tokenizer: Any = None) -> Loaded:
    """As `load`. A folder is read again once any file in it has changed."""
    named = isinstance(source, str | os.PathLike)
    name = source if named else getattr(source, "name_or_path", "")
    key = (named, _stamp(name), _stamp(tokenizer), kind, device)
    found = _kept.pop(key, None)
    while len(_kept) >= KEPT:
        del _kept[next(iter(_kept))]
    if named:
        _kept[key] = found or load(source, kind, device, tokenizer)
        return _kept[key]
    loaded = load(source, kind, device, tokenizer if found is None else found)
    _kept[key] = loaded.tokenizer  # a caller's own model is never held on to
    return loaded


def _stamp(source: Any) -> object:
    if hasattr(source, "get_vocab"):
        return id(source), len(source)  # `_kept` holds this tokenizer, so no other object can get its id
    if not isinstance(source, str | os.PathLike):
        return id(source)
    folder = Path(source)
    if not os.fspath(source) or not folder.is_dir():
        return os.fspath(source)
    files = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    stamps = frozenset((name, status.st_size, status.st_mtime_ns, status.st_ino) for name, status in files.items())
    base = adapter_base(str(folder))
    return folder.resolve(), stamps, base and Path(base).resolve() != folder.resolve() and _stamp(base)
