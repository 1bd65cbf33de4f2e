"""How the codec's loops are compiled, and the array types that they take.

A kernel allocates nothing: its caller passes the arrays to fill. That lets numba leave out reference counting, which
otherwise costs more than parsing a small field does.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int64]

INT = numba.int64
BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
INTS = numba.types.Array(numba.int64, 1, "C", readonly=True)
OUT_BYTES = numba.uint8[::1]
OUT_INTS = numba.int64[::1]
OUT_TABLE = numba.int64[:, ::1]

# numba tests a signed index for being negative, which stops a loop from being vectorised.
unsigned = np.uint64
# Widens a byte, and stops numba from compiling a function once for each constant that it is given.
signed: Callable[[Any], Any] = np.int64


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compile a function that Python calls, for these types only, and keep the machine code on disk."""

    def build(function: F) -> F:
        try:
            return numba.njit(arguments, cache=True, nogil=True, _nrt=False)(function)
        except (RuntimeError, OSError):  # neither the package's folder nor the user's cache can be written
            return numba.njit(arguments, nogil=True, _nrt=False)(function)

    return build


def step(function: F) -> F:
    """Mark a function that only kernels call. It is compiled with them, and not at all once they are cached."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
