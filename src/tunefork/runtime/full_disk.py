"""The error of a full disk: it names the place that is full, and gives only advice that the command can take."""

import errno
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunefork.runtime.errors import TuneforkError

# Libraries wrap the system's error in types of their own, so it is known by its words and numbers.
_NO_ROOM = re.compile(r"No space left on device|not enough space on the disk|quota exceeded|File too large|error 112\)")


class DiskFullError(TuneforkError, OSError):
    def __init__(self, path: Path, can_resume: bool = False) -> None:
        problem, remedy = f"cannot write {path}: the disk is full", "Make room"
        if str(path) == tempfile.tempdir:
            problem = f"cannot write in the temporary folder {path}: the disk is full"
            remedy = "Make room there or set TMPDIR to another folder"
        again = "run the command again with --resume" if can_resume else "run the command again"
        super().__init__(problem, f"Nothing that was saved before is lost. {remedy}, and {again}.")
        self.errno, self.path, self.can_resume = errno.ENOSPC, path, can_resume

    def __reduce__(self) -> tuple[type, tuple[Path, bool]]:
        return DiskFullError, (self.path, self.can_resume)


@contextmanager
def full_disk_explained(path: Path) -> Iterator[None]:
    """Turn a lack of room in the block into an error that names `path`, unless an inner block has named its own."""
    try:
        yield
    except TuneforkError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC or _NO_ROOM.search(str(error)):
            raise DiskFullError(path) from error
        raise


@contextmanager
def full_disk_advised(*, can_resume: bool) -> Iterator[None]:
    """Fit the advice to the command that runs in the block. Of one command inside another, the outer one decides."""
    try:
        yield
    except DiskFullError as error:
        raise DiskFullError(error.path, can_resume) from error


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder. A lack of room in it is blamed on the system's temporary folder, not on an output."""
    parent = Path(tempfile.gettempdir())
    with full_disk_explained(parent), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except DiskFullError as error:
            if error.path.is_relative_to(folder):
                raise DiskFullError(parent) from error
            raise
