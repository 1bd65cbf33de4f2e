"""What a feature becomes as a column, and the plain values with which users say so."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.runtime.errors import TuneforkError, listing

Schema = Mapping[str, str | Mapping[str, Any]]

MAX_FIXED_VALUES = 2**26
VALUE_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "text": pa.string(), "bytes": pa.binary()}
_TYPE = re.compile(r"(int64|float32|text|bytes)(\[\](?=\[))?(?:\[((?:[1-9]\d{0,8},)*[1-9]\d{0,8})?\])?")
_SPELLING = (
    "A type is int64, float32, text or bytes, alone for one value or followed by a shape:"
    " [4] or [2,3] for a fixed one, [] for any length, [][] or [][4] for the steps of a SequenceExample."
)


@dataclass(frozen=True)
class Column:
    name: str
    feature: bytes
    values: pa.DataType
    shape: tuple[int, ...] | None
    """Of one list of values: () for a single value, None for any length."""
    has_steps: bool = False
    is_declared: bool = False
    """Whether it comes from a user's schema, and not from a survey of the files."""
    required: bool = False
    default: pa.Scalar | None = None
    has_gaps: bool = False
    """Whether some records are known to lack it."""

    @property
    def type(self) -> pa.DataType:
        nested = pa.list_(self.values) if self.shape is None else self.values
        for size in reversed(self.shape or ()):
            nested = pa.list_(nested, size)
        return pa.list_(nested) if self.has_steps else nested

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())

    @property
    def is_matrix(self) -> bool:
        """Whether it has a fixed shape of several axes. Records may hold that flat, or as a step for each row."""
        return not self.has_steps and len(self.shape or ()) > 1


def parse_schema(schema: Schema) -> list[Column]:
    if not isinstance(schema, Mapping) or not schema or not all(isinstance(name, str) for name in schema):
        raise TuneforkError(
            f"the schema is {schema!r}", 'Give names and types, as in {"i": "int64", "data": "int64[]"}.'
        )
    return [_parse_column(name, description) for name, description in schema.items()]


def _parse_column(name: str, description: str | Mapping[str, Any]) -> Column:
    options = description if isinstance(description, Mapping) else {"type": description}
    if unknown := [key for key in options if key not in ("type", "default")]:
        raise TuneforkError(f"unknown key {listing(unknown)} for {name!r} in the schema", "Use 'type' and 'default'.")
    spelled = options.get("type")
    match = _TYPE.fullmatch(spelled.replace(" ", "")) if isinstance(spelled, str) else None
    if not match:
        raise TuneforkError(f"the schema gives {name!r} the type {spelled!r}", _SPELLING)
    values, steps, sizes = match.groups()
    shape = tuple(map(int, sizes.split(","))) if sizes else None if match[0].endswith("]") else ()
    column = Column(name, name.encode(), VALUE_TYPES[values], shape, has_steps=bool(steps), is_declared=True)
    if column.size > MAX_FIXED_VALUES:
        raise TuneforkError(
            f"the schema gives {name!r} {column.size:,} values, over the limit of {MAX_FIXED_VALUES:,}",
            f"Check the shape, or use {values}[] for any length.",
        )
    if "default" in options:
        return replace(column, default=_parse_default(column, options["default"], match[0]))
    if column.has_steps or shape is None:
        return replace(column, default=pa.scalar([], column.type))
    return replace(column, required=True)


def _parse_default(column: Column, default: Any, spelled: str) -> pa.Scalar | None:
    if default is None:
        return None
    try:
        value = np.array(default, object)
        if column.values == pa.int64() and not all(isinstance(each, int | np.integer) for each in _leaves(default)):
            raise TypeError  # Arrow would cut 0.5 to 0
        if (column.has_steps or column.shape is None) and not isinstance(default, list | tuple | np.ndarray):
            raise TypeError  # or split "ab" into its letters
        if column.shape and not column.has_steps:
            value = np.broadcast_to(value, column.shape)
        return pa.scalar(value.tolist(), column.type)
    except (TypeError, ValueError, OverflowError) as error:
        raise TuneforkError(
            f"the default {default!r} does not fit {column.name!r}, which is {spelled}",
            "Give a value of that type and shape. One value fills a fixed shape.",
        ) from error


def _leaves(value: Any) -> list[Any]:
    return (
        [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list | tuple | np.ndarray) else [value]
    )
