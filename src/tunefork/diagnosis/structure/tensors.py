"""The tensors inside arguments and results."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from torch import Tensor

from tunefork.diagnosis.structure.steps import Shape


def parts_of(value: Any) -> Mapping[Any, Any]:
    """The named parts of a mapping, a named tuple or a dataclass. Anything else has none."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else {}


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif not isinstance(value, int | float | str | None):
        for part in value if isinstance(value, list | tuple) else parts_of(value).values():
            yield from tensors_in(part)


def shapes_in(value: Any) -> list[Shape]:
    return [tuple(tensor.shape) for tensor in tensors_in(value) if not tensor.is_nested]


def with_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of nested lists, tuples and mappings in which every tensor has gone through `change`."""
    if isinstance(value, Tensor):
        return change(value)
    if next(tensors_in(value), None) is None:
        return value
    if isinstance(value, list | tuple):
        parts = [with_tensors(part, change) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        for key, part in list(value.items()):
            value[key] = with_tensors(part, change)
    return value
