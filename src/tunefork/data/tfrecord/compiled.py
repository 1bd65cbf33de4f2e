"""The array types that the codec's compiled loops take."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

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
