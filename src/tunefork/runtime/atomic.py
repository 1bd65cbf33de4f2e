"""Writes that leave either the whole new file or the old one under the final name, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunefork.runtime.errors import TuneforkError


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield an empty file beside `path` to write to. It takes the final name only if the block ends without error."""
    check_writable(path)
    path = path.resolve()  # write through a link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    try:
        partial.touch()
        usual = partial.stat().st_mode
        yield partial
        _publish(partial, path, path.stat().st_mode if path.exists() else usual)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. Once the block has filled it without error, its files move into `folder`, each whole."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(folder / "files")
    try:
        partial.mkdir()
        yield partial
        for file in sorted(file for file in partial.rglob("*") if file.is_file()):
            final = folder / file.relative_to(partial)
            final.parent.mkdir(parents=True, exist_ok=True)
            _publish(file, final, partial.stat().st_mode & 0o666)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(text.encode("utf-8", errors="replace"))


def check_writable(path: Path) -> None:
    """Refuse a file name that cannot be written, before the work whose result it was to hold."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise TuneforkError(f"cannot write {path}: it is {kind}", "Give the name of a file.")
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir():
        raise TuneforkError(f"cannot write {path}: {parent} is a file, not a folder", "Choose another place.")
    if not os.access(parent, os.W_OK):
        raise TuneforkError(f"cannot write {path}: no permission to write in {parent}", "Choose another place.")


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:60]}.{secrets.token_hex(4)}.partial")


def _publish(partial: Path, path: Path, mode: int) -> None:
    """The mode is set here because safetensors leaves files that only their owner can read."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # some file systems have no modes
        partial.chmod(mode)
    partial.replace(path)
