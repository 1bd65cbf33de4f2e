"""Rows travel in chunks: lists of dicts, or Arrow batches. Each stays as it is until the other form is asked for."""

import datetime
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeAlias

import pyarrow as pa

from tunefork.data.arrow_types import values_of
from tunefork.data.values import spelled, unboxed
from tunefork.runtime.errors import TuneforkError

Row: TypeAlias = dict[str, Any]
Chunk: TypeAlias = "list[Row] | pa.RecordBatch"

CHUNK_ROWS = 1024
MIXED = {b"tunefork": b"mixed"}
"""Marks a field that is text only because no other Arrow type holds all of its values."""

_TYPE_NAMES = {
    "string": "text",
    "binary": "bytes",
    "u?int": "integer",
    "float|double|halffloat|decimal": "number",
    "bool": "boolean",
    "struct": "object",
    "date|timestamp": "date",
    "duration": "duration",
    "time": "time",
    "map": "list of pairs",
    "fixed_size_binary": "bytes",
    "null": "empty",
}
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
# Arrow takes these for one type, and so turns True into 1.0, or drops the time of day.
_LOOKALIKES = ({bool, float}, {datetime.date, datetime.datetime})


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while chunk := list(islice(remaining, CHUNK_ROWS)):
        yield chunk


def as_rows(chunk: Chunk) -> list[Row]:
    if isinstance(chunk, list):
        return chunk
    names = chunk.schema.names
    return [dict(zip(names, cells)) for cells in zip(*map(values_of, chunk.columns))]  # noqa: B905 - all are as long


def as_batch(chunk: Chunk) -> pa.RecordBatch:
    """The chunk in Arrow, with the types that its own values have."""
    if not isinstance(chunk, list):
        return chunk
    names = list(dict.fromkeys(chain.from_iterable(chunk)))
    fields, arrays = [], []
    for name in names:
        values = [row.get(name) for row in chunk]
        array = _array(values)
        metadata = None
        if array is None or (type_name(array.type).endswith(("number", "date")) and _has_lookalikes(values)):
            array, metadata = _text_array(values), MIXED
        arrays.append(array)
        fields.append(pa.field(name, array.type, metadata=metadata))
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def rename(chunk: Chunk, names: Mapping[str, str]) -> Chunk:
    if isinstance(chunk, list):
        return [{names[name]: value for name, value in row.items()} for row in chunk]
    return chunk.rename_columns([names[name] for name in chunk.schema.names])


def conform(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch:
    """The chunk in Arrow, under a schema that was widened to hold it."""
    if not isinstance(chunk, list) and chunk.schema.equals(schema):
        return chunk
    return pa.RecordBatch.from_arrays([_column(chunk, field) for field in schema], schema=schema.remove_metadata())


def widen(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """A schema that holds the rows of both."""
    if not schema.names:
        return other
    if schema.equals(other):
        return schema
    fields = {field.name: field for field in schema}
    for field in other:
        fields[field.name] = _wider(fields.get(field.name, field), field).with_nullable(True)
    return pa.schema([field.with_nullable(True) for field in fields.values()])


def text_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def mixed_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.metadata == MIXED]


def type_name(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return type_name(kind.value_type)
    if hasattr(kind, "value_type"):
        return f"list of {type_name(kind.value_type)}"
    return next((name for word, name in _TYPE_NAMES.items() if re.match(rf"(large_)?({word})", str(kind))), str(kind))


def _array(values: list[Any], kind: pa.DataType | None = None) -> pa.Array | None:
    with suppress(*_UNFIT):
        return pa.array(values, kind)
    with suppress(*_UNFIT):  # Arrow takes neither tensors nor NumPy arrays of more than one dimension
        return pa.array(list(map(unboxed, values)), kind)
    return None


def _has_lookalikes(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if list in kinds:
        return _has_lookalikes(list(chain.from_iterable(value for value in values if type(value) is list)))
    return any(pair <= kinds for pair in _LOOKALIKES)


def _text_array(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else spelled(value).encode(errors="replace") for value in values], "string")


def _wider(field: pa.Field, other: pa.Field) -> pa.Field:
    if field.type == other.type:
        return other if other.metadata == MIXED else field
    try:
        wider = pa.unify_schemas([pa.schema([field]), pa.schema([other])], promote_options="permissive").field(0)
    except _UNFIT:
        return pa.field(field.name, pa.string(), metadata=MIXED)
    return wider.with_metadata(MIXED) if other.metadata == MIXED else wider


def _column(chunk: Chunk, field: pa.Field) -> pa.Array:
    if isinstance(chunk, list):
        values = [row.get(field.name) for row in chunk]
    elif field.name not in chunk.schema.names:
        return pa.nulls(len(chunk), field.type)
    elif chunk[field.name].type == field.type:
        return chunk[field.name]
    else:
        values = values_of(chunk[field.name])
    if field.metadata == MIXED:
        return _text_array(values)
    if (array := _array(values, field.type)) is None:
        odd = next((value for value in values if _array([value], field.type) is None), values[0])
        raise TuneforkError(
            f"the values of {field.name!r} do not all fit one type, {field.type}: one is {odd!r:.60}",
            "JSON Lines keeps each value as it is.",
        )
    return array
