"""The lock that keeps two runs from working on the same files at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import filelock

from tunefork.runtime.errors import TuneforkError

LOCK_FILE = ".tunefork.lock"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of the folder `path`, or of the existing file `path`. It is refused if another run holds it.

    The system frees the lock of a process that is killed. A folder that is made for the lock goes again if it stays
    empty. Of several processes, only the first takes the lock.
    """
    file = path.with_name(f"{path.name}.lock") if path.is_file() else path / LOCK_FILE
    made = list(takewhile(lambda folder: not folder.exists(), file.absolute().parents))
    lock = filelock.FileLock(file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        advice = "Wait for it to end, or give this run another place to write to."
        raise TuneforkError(f"another run is using {path}", advice) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that it cannot be the next run's; Windows removes it on release
            file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
