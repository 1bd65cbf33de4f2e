"""Rows from objects in memory: lists, dicts of columns, pandas, `datasets`, Arrow, NumPy and tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.data.arrow_types import plain_batch, too_deep
from tunefork.data.chunks import CHUNK_ROWS, Chunk, Row
from tunefork.data.columns import IDS, TEXT, unnamed
from tunefork.data.limits import is_too_deep
from tunefork.data.opened import KeepingBlanks
from tunefork.data.table import Tally
from tunefork.data.values import unboxed
from tunefork.runtime.errors import TuneforkError, listing

_ACCEPTED = "Give strings, dicts or lists of token ids, a pandas frame, a datasets.Dataset or an Arrow table."


def object_chunks(source: Any, tally: Tally, name: str = "the data") -> Iterator[Chunk]:
    """Stream an object's rows. Those of pandas and `datasets` are known by their methods, without an import."""
    for chunk in _chunks(source, tally, name):
        if isinstance(chunk, list) and is_too_deep(list(filter(_may_be_deep, chain(*map(dict.values, chunk))))):
            raise too_deep(f"a row of {name}")
        yield chunk if isinstance(chunk, list) else plain_batch(chunk, name)


def _may_be_deep(cell: Any) -> bool:
    """Whether a cell may hold nested values. A list is judged by its first item, since looking at each takes long."""
    return type(cell) is dict or (type(cell) is list and bool(cell) and type(cell[0]) not in (int, float, str))


def _chunks(source: Any, tally: Tally, name: str) -> Iterator[Chunk]:
    if isinstance(source, pa.RecordBatch | pa.Table):
        return (batch for batch in pa.table(source).to_batches(max_chunksize=8 * CHUNK_ROWS))
    if isinstance(source, list) and _are_rows_already(source):
        return (source[start : start + CHUNK_ROWS] for start in range(0, len(source), CHUNK_ROWS))
    if isinstance(source, Mapping):
        return item_chunks(rows_of_columns(source, name), tally, name)
    if hasattr(source, "with_format") and hasattr(source, "iter"):
        return (batch for table in source.with_format("arrow").iter(CHUNK_ROWS) for batch in table.to_batches())
    if hasattr(source, "itertuples"):
        return _frame_chunks(source, tally, name)
    if hasattr(source, "to_arrow"):
        return _chunks(source.to_arrow(), tally, name)
    if hasattr(source, "notna"):
        source = source.astype(object).where(source.notna(), None)
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TuneforkError(f"cannot take rows from {name}, which is of type {type(source).__name__}", _ACCEPTED)
    return item_chunks(source if isinstance(source, list | tuple) else map(detached, source), tally, name)


def detached(row: Any) -> Any:
    """Copy a row, since a generator may fill the same dict, list or array again for its next row."""
    if isinstance(row, dict):
        return {name: value.copy() if isinstance(value, list | np.ndarray) else value for name, value in row.items()}
    return row.copy() if isinstance(row, list | np.ndarray) else row


def item_chunks(items: Iterable[Any], tally: Tally, name: str) -> Iterator[Chunk]:
    chunk: list[Row] = []
    for number, item in enumerate(items, 1):
        if isinstance(item, dict) or not isinstance(item, pa.RecordBatch | pa.Table):
            if row := _row_of(item, name, number):
                chunk.append(row)
            elif isinstance(tally, KeepingBlanks) and (item is not None or tally.none_is_a_row):
                chunk.append({})
            else:
                tally.empty += 1
            if len(chunk) == tally.chunk_rows:
                yield chunk
                chunk = []
        else:
            if chunk:
                yield chunk
                chunk = []
            yield from [item] if isinstance(item, pa.RecordBatch) else item.to_batches()
    if chunk:
        yield chunk


def rows_of_columns(columns: Mapping[Any, Any], name: str) -> Iterator[Row]:
    if any(hasattr(values, "with_format") for values in columns.values()):
        raise TuneforkError(f"{name} holds the splits {listing(columns)}", "Give one of them, as in data['train'].")
    if is_flat(columns.get(IDS)):
        return iter([{column: unboxed(values) for column, values in columns.items()}])  # one text, tokenized
    for column, values in columns.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized):
            raise TuneforkError(
                f"{name} is a dict, but its {column!r} is not a list",
                "Give a list of dicts, one for each row, or a dict of lists, one for each column.",
            )
    if len({len(values) for values in columns.values()}) > 1:
        lengths = ", ".join(f"{column!r} has {len(values):,}" for column, values in columns.items())
        raise TuneforkError(f"the columns of {name} differ in length: {lengths}", "Each needs one value for each row.")
    return (dict(zip(columns, map(unboxed, row), strict=True)) for row in zip(*columns.values(), strict=True))


def is_flat(values: Any) -> bool:
    """Whether this is a list or an array of numbers, and so one row and not several."""
    if isinstance(values, list | tuple):
        return bool(values) and isinstance(values[0], Number)
    return getattr(values, "ndim", 0) == 1 and is_flat(values[:1].tolist())


def _are_rows_already(items: list[Any]) -> bool:
    return set(map(type, items)) == {dict} and all(items) and set(map(type, chain.from_iterable(items))) == {str}


def _row_of(item: Any, name: str, number: int) -> Row:
    if isinstance(item, dict) and set(map(type, item)) <= {str}:
        return item
    if isinstance(item, Mapping):
        return {str(key): unboxed(value) for key, value in item.items()}
    if hasattr(item, "_asdict"):
        return item._asdict()
    item = unboxed(item)
    if item is None or isinstance(item, str):
        return {TEXT: item} if item and not item.isspace() else {}
    if isinstance(item, bytes):
        return {"record": item}
    if isinstance(item, list | tuple):
        if set(map(type, item)) <= {int} or (len(item) == 1 and isinstance(item[0], list)):
            return {IDS: list(item)} if item else {}
        return {unnamed(index): unboxed(value) for index, value in enumerate(item)}
    raise TuneforkError(
        f"row {number:,} of {name} is {item!r:.60}, of type {type(item).__name__}",
        "A row is a string, a dict or a list. A single row of token ids needs a list around it, as in [[5, 8, 2]].",
    )


def _frame_chunks(frame: Any, tally: Tally, name: str) -> Iterator[Chunk]:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise TuneforkError(f"the frame has more than one column named {repeated[0]!r}", "Rename or drop one.")
    if any(frame.index.names):  # an index with a name is data
        frame = frame.reset_index(drop=bool({*frame.index.names} & {*frame.columns}))
    frame = frame.rename(columns=str)
    for column in [column for column, kind in frame.dtypes.items() if kind.name.startswith("period")]:
        frame[column] = frame[column].astype("string")  # Arrow would give May 2024 as the number 652
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    except (pa.ArrowException, OverflowError, TypeError):  # a column of mixed values, or of a type that Arrow lacks
        return _chunks(frame.astype(object).where(frame.notna(), None).to_dict("records"), tally, name)
    return _chunks(table, tally, name)
