"""Loading for a command that is called in a loop: the last model and tokenizer that were named stay in memory."""

import os
from pathlib import Path
from typing import Any

import torch

from tunefork.models.loading import Kind, Loaded, load

_last: dict[tuple[object, ...], Any] = {}


def load_again(source: Any, kind: Kind, device: torch.device, tokenizer: Any = None) -> Loaded:
    """As `load`. A folder is read again once any file in it has changed."""
    name = getattr(source, "name_or_path", "") if isinstance(source, torch.nn.Module) else source
    named_tokenizer = name if tokenizer is None else tokenizer
    owned = isinstance(source, torch.nn.Module)
    key = (None if owned else _stamp(source), _stamp(named_tokenizer), kind, device)
    if key not in _last:
        _last.clear()
        loaded = load(source, kind, device, tokenizer)
        _last[key] = loaded.tokenizer if owned else loaded  # a caller's own model is never held on to
        return loaded
    return load(source, kind, device, _last[key]) if owned else _last[key]


def _stamp(source: Any) -> object:
    if not isinstance(source, str | os.PathLike):
        return id(source), len(source)  # `_last` holds the tokenizer, so no other object can get its id
    folder = Path(source)
    if not os.fspath(source) or not folder.is_dir():
        return os.fspath(source)
    files = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    return folder.resolve(), frozenset((name, s.st_size, s.st_mtime_ns, s.st_ino) for name, s in files.items())
