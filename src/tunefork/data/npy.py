"""A matrix to a `.npy` file, a block of rows at a time, whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tunefork.runtime.atomic import atomic_file

_TYPE = "<f4"


@contextmanager
def npy_writer(path: Path, columns: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows [any, columns], which are stored as float32."""
    rows = 0

    def append(block: np.ndarray) -> None:
        nonlocal rows
        file.write(np.ascontiguousarray(block, dtype=_TYPE).reshape(len(block), columns).data)
        rows += len(block)

    with atomic_file(path) as partial, partial.open("wb") as file:
        _write_header(file, rows, columns)
        yield append
        file.seek(0)
        _write_header(file, rows, columns)  # NumPy pads it so that the count of rows can grow in place


def _write_header(file: BinaryIO, rows: int, columns: int) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": _TYPE, "fortran_order": False, "shape": (rows, columns)})
