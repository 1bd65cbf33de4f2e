"""What the command line changes in the whole process, and the library therefore leaves alone."""

import atexit
import errno
import functools
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from tunefork.runtime.user_code import imported_files

_READER_GONE = (errno.EPIPE, errno.EINVAL)  # the second on Windows


def collect_garbage_less() -> None:
    """Make full collections rare, since each visits the million objects that PyTorch and `transformers` import."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if not imported_files:  # only that collection writes out the files that a user's code left open
        gc.freeze()


def guard_streams() -> None:
    """Drop what is printed to a standard stream that is closed or has lost its reader, whoever prints it.

    Standard error may fail in any way. Standard output holds the result, so there a full disk is still an error.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # else an output file would take the closed one's place
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name) or os.fdopen(descriptor, "w", encoding="utf-8")
        setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            # In place, since the logging handlers of libraries may hold the stream already.
            for method in ("write", "flush"):
                setattr(stream, method, functools.partial(_or_drop, descriptor, getattr(stream, method)))


def _or_drop(descriptor: int, method: Callable[..., Any], *args: Any) -> Any:
    """Call a stream's method. If it fails, the stream leads to the null device from then on."""
    try:
        return method(*args)
    except OSError as error:
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), descriptor)
        if descriptor == 1 and error.errno not in _READER_GONE:
            raise OSError(f"cannot write to standard output: {error.strerror}") from error
        return method(*args)
