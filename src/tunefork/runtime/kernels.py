"""How loops are compiled. numba does that on the user's machine, once, so installing needs no compiler.

A kernel allocates nothing: its caller passes the arrays to fill. That lets numba leave out reference counting, which
otherwise costs more than a short loop does.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# Each is a type for mypy and, in a kernel's signature, for numba. All are contiguous.
Floats: TypeAlias = Annotated[NDArray[np.float32], numba.types.Array(numba.float32, 1, "C")]
FloatRows: TypeAlias = Annotated[NDArray[np.float32], numba.types.Array(numba.float32, 2, "C")]
FloatBlocks: TypeAlias = Annotated[NDArray[np.float32], numba.types.Array(numba.float32, 3, "C")]
ByteRows: TypeAlias = Annotated[NDArray[np.uint8], numba.types.Array(numba.uint8, 2, "C")]
IntRows: TypeAlias = Annotated[NDArray[np.int64], numba.types.Array(numba.int64, 2, "C")]

# Sums may be taken in any order, or no loop over floats could be vectorised.
_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: F) -> F:
    """Compile a function that Python calls, for its annotated types only, and keep the machine code on disk."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    arguments = tuple(numba.int64 if hint is int else hint.__metadata__[0] for hint in hints)
    try:
        return numba.njit(arguments, cache=True, nogil=True, **_OPTIONS)(function)
    except (RuntimeError, OSError):  # neither the package's folder nor the user's cache can be written
        return numba.njit(arguments, nogil=True, **_OPTIONS)(function)


def step(function: F) -> F:
    """Mark a function that only kernels call. It is compiled with them, and not at all once they are cached."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
