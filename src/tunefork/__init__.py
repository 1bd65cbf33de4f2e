"""Tune, measure and debug small language models on the machine you have.

The names exported here are the whole public API. Each is imported on first use, so `import tunefork` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork.runtime.errors import TuneforkError as TuneforkError

__version__ = "0.1.0"

_HOMES = {
    "RecordDataset": "data.tfrecord.dataset",
    "TuneforkError": "runtime.errors",
    "convert": "api.convert",
    "peek": "api.peek",
    "read_batches": "data.reading",
    "write_rows": "data.writing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tunefork' has no attribute {name!r}")
    return getattr(import_module(f"tunefork.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
