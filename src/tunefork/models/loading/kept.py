"""Models that stay in memory from one call to the next, so that a loop of calls loads each of them once."""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from tunefork.models.loading import hub
from tunefork.models.loading.adapters import adapter_base
from tunefork.models.loading.configs import Kind
from tunefork.models.loading.model import Loaded, load
from tunefork.models.loading.tokenizer_files import load_tokenizer

T = TypeVar("T")

MOST_MODELS, MOST_BYTES = 2, 2 << 30  # in all. Two, so that a loop can set one model beside another.
IDLE_SECONDS = 120.0


@dataclass
class _Entry:
    value: Any
    stamps: list[object]
    size: int  # of its weights, in bytes
    timer: threading.Timer | None = None


_entries: dict[Hashable, _Entry] = {}  # the one that was used longest ago comes first
_lock = threading.RLock()  # also held while loading, for which `transformers` changes global state


def kept(make: Callable[[], T], sources: Sequence[Any], settings: Hashable) -> T:
    """What `make` gave for the same `sources` and `settings`, unless their files have changed or it was idle too long.

    That is a tokenizer, or something with a `model` and a `tokenizer`, and threads share it. `sources` are names of
    models and tokenizers, or tokenizers that it holds.
    """
    key = (settings, *(os.fspath(one) if isinstance(one, str | os.PathLike) else id(one) for one in sources))
    with _lock:
        stamps = [_stamp(source) for source in sources]  # before loading, so that a change meanwhile is noticed later
        if key not in _entries or _entries[key].stamps != stamps:
            _drop(key)
            _make_room(0)
            value: Any = make()
            model = getattr(value, "model", None)
            weights = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
            if (size := sum(weight.nbytes for weight in weights)) > MOST_BYTES:
                return value
            _make_room(size)
            getattr(value, "tokenizer", value)("")  # its first call drops a stored truncation, which threads race for
            for weight in weights if sys.platform == "win32" else ():
                weight.data = weight.data.clone()  # Windows cannot replace or delete a file that is still mapped
            _entries[key] = _Entry(value, stamps, size)
        entry = _entries[key]
        _drop(key)
        _entries[key], entry.timer = entry, threading.Timer(IDLE_SECONDS, _expire, [key])
        entry.timer.daemon = True
        entry.timer.start()
        return entry.value


def load_again(source: Any, kind: Kind, device: torch.device, tokenizer: Any = None) -> Loaded:
    """As `load`, for a caller that changes nothing. Of a model that is loaded already, only the tokenizer is kept."""
    if isinstance(source, str | os.PathLike):
        return kept(lambda: load(source, kind, device, tokenizer), [source, tokenizer], (kind, device))
    name = getattr(source, "name_or_path", "") if tokenizer is None else tokenizer
    if isinstance(name, str | os.PathLike) and name and hasattr(source, "config"):
        tokenizer = kept(lambda: load_tokenizer(name, source.config), [name], source.config.model_type)
    return load(source, kind, device, tokenizer)


def _stamp(source: Any) -> object:
    """What changes when a model's files do, or those of the base of its adapters."""
    if not isinstance(source, str | os.PathLike):
        return len(source) if hasattr(source, "get_vocab") else None
    with suppress(OSError):  # a file may go while it is being replaced
        if folder := hub.at_hand(name := os.fspath(source)):
            files = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
            changes = {file: (it.st_size, it.st_mtime_ns, it.st_ctime_ns, it.st_ino) for file, it in files.items()}
            base = adapter_base(name)
            return folder.resolve(), changes, base and Path(base).resolve() != folder.resolve() and _stamp(base)
    return object()


def _make_room(size: int) -> None:
    while len(_entries) >= MOST_MODELS or size + sum(entry.size for entry in _entries.values()) > MOST_BYTES:
        _drop(next(iter(_entries)))


def _drop(key: Hashable) -> None:
    if (entry := _entries.pop(key, None)) and entry.timer:
        entry.timer.cancel()


def _expire(key: Hashable) -> None:
    with _lock:
        if key in _entries and _entries[key].timer is threading.current_thread():
            del _entries[key]


def _forget_all() -> None:
    global _lock
    _lock = threading.RLock()
    _entries.clear()


if hasattr(os, "register_at_fork"):  # a child has neither the timers nor the thread that may hold the lock
    os.register_at_fork(after_in_child=_forget_all)
