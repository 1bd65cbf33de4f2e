"""How the codec's loops are compiled, and the array types that they take.

A kernel allocates nothing: its caller passes the arrays to fill. That lets numba leave out reference counting, which
otherwise costs more than parsing a small field does.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# Each is a type for mypy and, in a kernel's signature, for numba: contiguous, and writable only if it is an output.
Bytes: TypeAlias = Annotated[NDArray[np.uint8], numba.types.Array(numba.uint8, 1, "C", readonly=True)]
Ints: TypeAlias = Annotated[NDArray[np.int64], numba.types.Array(numba.int64, 1, "C", readonly=True)]
OutBytes: TypeAlias = Annotated[NDArray[np.uint8], numba.types.Array(numba.uint8, 1, "C")]
OutInts: TypeAlias = Annotated[NDArray[np.int64], numba.types.Array(numba.int64, 1, "C")]
OutTable: TypeAlias = Annotated[NDArray[np.int64], numba.types.Array(numba.int64, 2, "C")]

# numba tests a signed index for being negative, which stops a loop from being vectorised.
unsigned = np.uint64
# Widens a byte, and stops numba from compiling a function once for each constant that it is given.
signed: Callable[[Any], Any] = np.int64


def kernel(function: F) -> F:
    """Compile a function that Python calls, for its annotated types only, and keep the machine code on disk."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    arguments = tuple(numba.int64 if hint is int else hint.__metadata__[0] for hint in hints)
    try:
        return numba.njit(arguments, cache=True, nogil=True, _nrt=False)(function)
    except (RuntimeError, OSError):  # neither the package's folder nor the user's cache can be written
        return numba.njit(arguments, nogil=True, _nrt=False)(function)


def step(function: F) -> F:
    """Mark a function that only kernels call. It is compiled with them, and not at all once they are cached."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
