"""Writes that leave either the whole new file or the old one under the final name, never a part."""

import errno
import itertools
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunefork.runtime.errors import TuneforkError

# Libraries wrap the system's error in types of their own, so it is known by its words and numbers.
_NO_ROOM = re.compile(r"No space left on device|not enough space on the disk|quota exceeded|File too large|error 112\)")
_PARTIAL = re.compile(r"(?s)\.(?P<name>.*)\.(?P<process>[0-9]+)-(?P<token>[0-9a-f]{8})-[0-9]+\.partial")
_TOKEN = secrets.token_hex(4)  # in a container, a new process often gets the number of the one that was killed
_OPEN_FILES_ARE_LOCKED = os.name == "nt"  # as a table is by Excel
_serials = itertools.count()


class DiskFullError(TuneforkError, OSError):
    def __init__(self, path: Path) -> None:
        advice = "Nothing that was saved before is lost. Make room, and run the command again; add --resume to go on."
        super().__init__(f"cannot write {path}: the disk is full", advice)
        self.errno, self.path = errno.ENOSPC, path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return DiskFullError, (self.path,)


@contextmanager
def atomic_file(
    path: Path, *, tidy: bool = True, before_rename: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """Yield an empty file beside `path` to write to. It takes the final name only if the block ends without error.

    With `tidy`, what a killed process had written of the same file is removed first. `before_rename` is called with
    the complete file just before it takes its name; if it raises, nothing is published.
    """
    check_writable(path)
    final = path.resolve()  # write through a link, not over it
    partial = _partial_name(final)
    try:
        with full_disk_explained(path):
            final.parent.mkdir(parents=True, exist_ok=True)
            if tidy:
                remove_leftovers(final.parent, final.name)
            partial.touch()
            usual = partial.stat().st_mode
            yield partial
            if before_rename:
                before_rename(partial)
            _publish(partial, final, final.stat().st_mode if final.exists() else usual)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_files(folder: Path, *, last: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder. Once the block has filled it without error, its files move into `folder`, each whole.

    Files with a name in `last` move after all the others.
    """
    partial = _partial_name(folder / "files")
    try:
        with full_disk_explained(folder):
            partial.mkdir(parents=True)
            remove_leftovers(folder)
            yield partial
            for file in sorted(filter(Path.is_file, partial.rglob("*")), key=lambda file: (file.name in last, file)):
                final = folder / file.relative_to(partial)
                final.parent.mkdir(parents=True, exist_ok=True)
                _publish(file, final, partial.stat().st_mode & 0o666)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path, tidy=False) as partial:  # a folder may get thousands, and each tidying lists it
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


@contextmanager
def full_disk_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except TuneforkError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC or _NO_ROOM.search(str(error)):
            raise DiskFullError(path) from error
        raise


def remove_leftovers(folder: Path, *names: str) -> None:
    """Remove the partial files in `folder` whose process is gone: all of them, or those of the files `names`.

    A process on another machine looks gone too, so in a folder that others may write to, give the names.
    """
    own = set(map(_shortened, names))
    with suppress(OSError):
        for entry in os.listdir(folder):  # noqa: PTH208 - making a Path of every name takes ten times as long
            found = _PARTIAL.fullmatch(entry)
            if found and (not own or found["name"] in own) and not _is_alive(int(found["process"]), found["token"]):
                shutil.rmtree(folder / entry, ignore_errors=True)
                (folder / entry).unlink(missing_ok=True)


def _is_alive(process: int, token: str) -> bool:
    import psutil

    return token == _TOKEN if process == os.getpid() else psutil.pid_exists(process)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{_shortened(path.name)}.{os.getpid()}-{_TOKEN}-{next(_serials)}.partial")


def _shortened(name: str) -> str:
    return name if len(name) <= 50 else f"{name[:42]}-{zlib.crc32(os.fsencode(name)):08x}"


def _publish(partial: Path, path: Path, mode: int) -> None:
    """The mode is set here because safetensors leaves files that only their owner can read."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # some file systems have no modes
        partial.chmod(mode)
    partial.replace(path)
