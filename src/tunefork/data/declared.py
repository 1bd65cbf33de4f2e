"""The names that a file gives to a column of numbers, as the `ClassLabel` of Hugging Face `datasets` does."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from tunefork.data.chunks import Chunk, Row
from tunefork.data.values import Named, label_key

Declared: TypeAlias = Mapping[str, Sequence[str]]
"""For each such column, the names of 0, 1, 2 and so on. The number -1 means that the row has no label."""

_KEY = b"huggingface"
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)


class Labelled(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def row(self) -> Mapping[str, Any]: ...


def declared_in(schema: pa.Schema, info: bytes | None = None) -> Declared:
    """What a schema's metadata declares, or else `info`, the content of a `dataset_info.json`."""
    with suppress(*_MALFORMED):
        features = (json.loads(schema.metadata[_KEY])["info"] if info is None else json.loads(info))["features"]
        numbers = [field.name for field in schema if pa.types.is_integer(field.type) and field.name in features]
        return {name: list(map(str, features[name]["names"])) for name in numbers if _has_names(features[name])}
    return {}


def declaring(schema: pa.Schema, declared: Declared) -> pa.Schema:
    """The schema with metadata that declares these names, for those of the columns that it has."""
    declared = {column: names for column, names in declared.items() if column in schema.names}
    if declared == declared_in(schema):
        return schema
    features = {column: {"names": names, "_type": "ClassLabel"} for column, names in declared.items()}
    return schema.with_metadata({_KEY: json.dumps({"info": {"features": features}})})


def named_cells(declared: Declared) -> dict[str, dict[Any, Named]]:
    """For each column, the cell that stands for each of its numbers."""
    return {
        column: {number: Named(number, name) for number, name in enumerate(["", *names], -1)}
        for column, names in declared.items()
    }


def declared_numbers(examples: Iterable[Labelled]) -> dict[str, int]:
    """The number under which its file stores each of the examples' labels, for those that are declared names."""
    rows = {example.label: example.row for example in examples}
    cells = ((label, cell) for label, row in rows.items() for cell in row.values() if type(cell) is Named)
    return {label: int(cell) for label, cell in cells if label_key(cell) == label}


def schema_in_words(schema: pa.Schema, declared: Declared) -> pa.Schema:
    return pa.schema([pa.field(field.name, pa.string()) if field.name in declared else field for field in schema])


def in_words(chunk: Chunk, declared: Declared) -> Chunk:
    """The chunk with names in place of the declared columns' numbers, and nothing where a row has no label."""
    for column, cells in named_cells(declared).items():
        if isinstance(chunk, list):
            chunk = [row | {column: _word(row[column], cells)} if column in row else row for row in chunk]
        elif column in chunk.schema.names:
            words = pa.array([_word(number, cells) for number in chunk[column].to_pylist()], pa.string())
            chunk = chunk.set_column(chunk.schema.get_field_index(column), column, words)
    return chunk


def with_names(rows: list[Row], *, as_numbers: bool = False) -> list[Row]:
    """The rows with each `Named` cell as what it means outside its file: its name or number, or else nothing."""
    if Named not in set(map(type, chain.from_iterable(map(dict.values, rows)))):
        return rows

    def plain(cell: Named) -> int | str | None:
        return (int(cell) if as_numbers else cell.name) if cell.name else None

    return [{key: plain(cell) if type(cell) is Named else cell for key, cell in row.items()} for row in rows]


def _has_names(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and bool(feature.get("names"))


def _word(number: Any, cells: Mapping[int, Named]) -> str | None:
    return cells[number].name or None if number in cells else None if number is None else str(number)
