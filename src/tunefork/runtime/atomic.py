"""Writes that leave either the whole new file or the old one under the final name, never a part."""

import itertools
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.interrupts import interrupt_deferred

_PARTIAL = re.compile(r"(?s)\.(?P<name>.*)\.(?P<process>[0-9]{1,9})-(?P<token>[0-9a-f]{8})-[0-9]+\.partial")
_TOKEN = secrets.token_hex(4)  # in a container, a new process often gets the number of the one that was killed
_OPEN_FILES_ARE_LOCKED = os.name == "nt"  # as a table is by Excel
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 2.0)  # seconds between tries
_serials = itertools.count()


class FileHeldError(TuneforkError):
    """A rename or a delete was still refused after several seconds."""


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield an empty file beside `path` to write to. It takes the final name only if the block ends without error."""
    with atomic_set([path]) as (partial,):
        yield partial


@contextmanager
def atomic_set(paths: Sequence[Path], *, tidy: bool = True) -> Iterator[list[Path]]:
    """Yield a file to write to for each of `paths`, as `atomic_file` does for one.

    Several files cannot take their names at one stroke. While they do, the first is missing, so that a kill leaves a
    set that is plainly incomplete, and never one of old and new files. With `tidy`, what a killed process had written
    of the same files is removed first.
    """
    for path in paths:
        check_writable(path)
    finals = {_partial_name(final): final for final in map(Path.resolve, paths)}  # write through a link, not over it
    first, *others = finals.values()
    with _removed_afterwards(finals), full_disk_explained(paths[0]):
        first.parent.mkdir(parents=True, exist_ok=True)
        if tidy:
            remove_leftovers(first.parent, *(final.name for final in finals.values()))
        for partial in finals:
            partial.touch()
        modes = {partial: (final if final.exists() else partial).stat().st_mode for partial, final in finals.items()}
        yield list(finals)
        _publish(dict(reversed(finals.items())), modes, first.parent, remove_first=first if others else None)


@contextmanager
def atomic_files(folder: Path, *, last: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder. Once the block has filled it without error, its files move into `folder`, each whole.

    Files with a name in `last` move after all the others.
    """
    partial = _partial_name(folder / "files")
    with _removed_afterwards([partial]), full_disk_explained(folder):
        partial.mkdir(parents=True)
        remove_leftovers(folder, "files")
        yield partial
        files = sorted(filter(Path.is_file, partial.rglob("*")), key=lambda file: (file.name in last, file))
        finals = {file: folder / file.relative_to(partial) for file in files}
        _publish(finals, dict.fromkeys(files, partial.stat().st_mode & 0o666), folder)


def remove(path: Path) -> None:
    """Delete a file or a folder if it is there, and wait for a program that holds it for a moment."""
    try:
        _retried(_delete, path)
    except PermissionError as error:
        problem = f"cannot delete {path}: it is open in another program, or read-only"
        raise FileHeldError(problem, "Close it there, and run the command again.") from error


def write_text(path: Path, text: str) -> None:
    with atomic_set([path], tidy=False) as (partial,):  # a folder may get thousands, and each tidying lists it
        partial.write_bytes(text.encode("utf-8", errors="replace"))


def check_writable(path: Path) -> None:
    """Refuse a file name that cannot be written, before the work whose result it was to hold."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise TuneforkError(f"cannot write {path}: it is {kind}", "Give the name of a file.")
    if _OPEN_FILES_ARE_LOCKED and path.exists():
        try:
            path.open("rb+").close()
        except PermissionError as error:
            problem = f"cannot write {path}: it is open in another program, or read-only"
            raise TuneforkError(problem, "Close it there, or choose another name.") from error
    parent = next((folder for folder in path.resolve().parents if folder.exists()), None)
    if parent is None:
        raise TuneforkError(f"cannot write {path}: there is no drive {path.drive}", "Choose another place.")
    if not parent.is_dir():
        raise TuneforkError(f"cannot write {path}: {parent} is a file, not a folder", "Choose another place.")
    if not os.access(parent, os.W_OK):
        raise TuneforkError(f"cannot write {path}: no permission to write in {parent}", "Choose another place.")


def remove_leftovers(folder: Path, *names: str) -> None:
    """Remove the partial files in `folder` whose process is gone: all of them, or those of the files `names`.

    A process on another machine looks gone too, so in a folder that others may write to, give the names.
    """
    own = set(map(_shortened, names))
    with suppress(OSError):
        for entry in os.listdir(folder):  # noqa: PTH208 - making a Path of every name takes ten times as long
            found = _PARTIAL.fullmatch(entry)
            if not found or (own and found["name"] not in own) or _is_alive(int(found["process"]), found["token"]):
                continue
            if not any(folder.glob(f"unsaved-{found['token']}-*")):  # or it may be a finished file: see `_keep`
                _delete(folder / entry)


def _is_alive(process: int, token: str) -> bool:
    import psutil

    return token == _TOKEN if process == os.getpid() else psutil.pid_exists(process)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{_shortened(path.name)}.{os.getpid()}-{_TOKEN}-{next(_serials)}.partial")


def _shortened(name: str) -> str:
    return name if len(name) <= 50 else f"{name[:42]}-{zlib.crc32(os.fsencode(name)):08x}"


@contextmanager
def _removed_afterwards(partials: Iterable[Path]) -> Iterator[None]:
    try:
        yield
    except FileHeldError:
        partials = []
        raise
    finally:
        for partial in partials:
            with suppress(OSError):  # the next run tidies it away
                _retried(_delete, partial)


def _publish(
    finals: Mapping[Path, Path], modes: Mapping[Path, int], folder: Path, remove_first: Path | None = None
) -> None:
    """Give partial files their final names in `folder`, in order, once all of them are on the disk."""
    final = folder
    try:
        for partial, final in finals.items():
            final.parent.mkdir(parents=True, exist_ok=True)
            _retried(_flush, partial)  # some disks say only now that they are full
            with suppress(OSError):  # some file systems have no modes
                partial.chmod(modes[partial])  # safetensors leaves files that only their owner can read
        with interrupt_deferred():
            if remove_first:
                final = remove_first
                _retried(_delete, remove_first)
            for partial, final in finals.items():
                _retried(partial.replace, final)
    except PermissionError as error:
        raise FileHeldError(
            f"cannot write {final}: it is open in another program, or read-only",
            f"What was written is kept in {' and '.join(map(str, _keep(finals, folder)))}.",
            "Close that program, and move the files into place yourself.",
        ) from error


def _keep(finals: Mapping[Path, Path], folder: Path) -> list[Path]:
    """Move finished files that cannot take their names into a new folder, and return the places where they are.

    A file that cannot even be moved stays where it is, and the new folder keeps `remove_leftovers` from it.
    """
    kept, places = folder / f"unsaved-{_TOKEN}-{next(_serials)}", []
    for partial in filter(Path.exists, finals):
        moved = kept / (finals[partial].relative_to(folder) if finals[partial].is_relative_to(folder) else partial.name)
        try:
            moved.parent.mkdir(parents=True, exist_ok=True)
            partial.rename(moved)
            places.append(moved if len(finals) == 1 else kept)
        except OSError:
            places.append(partial)
    return list(dict.fromkeys(places))


def _retried(action: Callable[[Path], object], path: Path) -> object:
    """Call `action` until it is allowed. On Windows a virus scanner or an indexer holds new files for a moment."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action(path)
        time.sleep(pause)
    return action(path)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
