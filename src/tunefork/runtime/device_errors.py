"""A device's failures in words. This does not import PyTorch, since every command passes through it."""

import locale
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tunefork.runtime.errors import TuneforkError

_CPU_IS_FULL = "DefaultCPUAllocator"
_E_OUTOFMEMORY = ("-2147024882", "Not enough memory resources")  # Windows' 0x8007000E, as a number and in words
_OUT_OF_MEMORY = (
    *("out of memory", _CPU_IS_FULL),  # PyTorch's allocators. The libraries under it have their own words.
    "_ALLOC_FAILED",  # cuBLAS, cuDNN and hipBLAS
    *("hipErrorOutOfMemory", "rocblas_status_memory_error", "miopenStatusAllocFailed"),  # ROCm
    *("_OUT_OF_DEVICE_MEMORY", "_OUT_OF_HOST_MEMORY", "_OUT_OF_RESOURCES", "can NOT allocate memory block"),  # XPU
    "Invalid buffer size",  # MPS
    *("not enough GPU video memory", *_E_OUTOFMEMORY),  # DirectML
)
_FROM_DIRECTML = ("The parameter is incorrect", "The GPU ", "DirectML", "'PrivateUse1'", "Unknown error -")


def reason(error: BaseException) -> str:
    """One line. DirectML passes on Windows' message in the local code page, which Python then fails to decode."""
    text = str(error)
    if isinstance(error, UnicodeDecodeError):
        text = error.object.decode(locale.getencoding(), errors="replace")
    return text.strip().partition("\n")[0][:200] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return any(sign in str(error) for sign in _OUT_OF_MEMORY)
    return isinstance(error, MemoryError)


@contextmanager
def device_errors_explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or _CPU_IS_FULL in str(error):
            advice = "Close other programs, or take a smaller model or shorter texts."
            raise TuneforkError("memory ran out", reason(error), advice) from error
        if is_out_of_memory(error):
            advice = "Close other programs that use it, take a smaller model or shorter texts, or use --device cpu."
            raise TuneforkError("the GPU ran out of memory", reason(error), advice) from error
        is_directml = isinstance(error, UnicodeDecodeError) or any(sign in str(error) for sign in _FROM_DIRECTML)
        if is_directml and sys.modules.get("torch_directml"):
            advice = "Run `tunefork devices` to check it, update its driver, or use --device cpu."
            raise TuneforkError(f"an operator failed on DirectML: {reason(error)}", advice) from error
        raise
