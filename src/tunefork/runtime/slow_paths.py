"""The models that ran without a fast path in a command, and why. Each is noted once, and `--json` lists them."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from tunefork.runtime.context import set_within
from tunefork.runtime.progress import note


@dataclass(frozen=True)
class SlowPath:
    model: str = field(compare=False)  # a job's copies of one model may have other names
    model_type: str
    reason: str


_FOUND = ContextVar[list[SlowPath] | None]("slow_paths", default=None)
_NOTED = WeakValueDictionary[tuple[int, str], Any]()  # the configs of models that a loop may use again


def slow_paths_recorded() -> AbstractContextManager[list[SlowPath]]:
    """Yield the list that grows while the block runs. A block inside another shares its list."""
    outer = _FOUND.get()
    return set_within(_FOUND, [] if outer is None else outer)


def report_slow_path(config: Any, reason: str) -> None:
    found, path = _FOUND.get(), SlowPath(config.name_or_path or "the model", config.model_type, reason)
    if found is not None and path not in found:
        found.append(path)
        if (id(config), reason) not in _NOTED:
            _NOTED[id(config), reason] = config
            note(f"{path.model} is off the fast path, and so slower: {reason}")
