"""Parsed records to Arrow columns, checked against what each column is meant to hold."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tunefork.data.tfrecord import wire
from tunefork.data.tfrecord.compiled import Ints
from tunefork.data.tfrecord.examples import Examples
from tunefork.data.tfrecord.records import Block
from tunefork.data.tfrecord.schema import VALUE_TYPES, Column
from tunefork.data.tfrecord.spans import gather, is_utf8, offsets_of, to_strings
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing

RAW_COLUMN = "record"
KIND_NAMES = {wire.BYTES_LIST: "bytes", wire.FLOAT_LIST: "float32", wire.INT64_LIST: "int64"}
KIND_TYPES = {wire.NO_KIND: pa.null()} | {kind: VALUE_TYPES[name] for kind, name in KIND_NAMES.items()}
_KINDS = {values: kind for kind, values in KIND_TYPES.items()} | {pa.string(): wire.BYTES_LIST}
_MAX_CELLS = 2**22


def decode_raw(block: Block) -> pa.RecordBatch:
    payloads = to_strings(*gather(block.data, block.starts, block.ends))
    return pa.record_batch({RAW_COLUMN: payloads.cast(pa.binary())})


def decode(examples: Examples, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    # A missing feature takes no room in the file but does in a column, so sparse records go a few at a time.
    rows = max(1, _MAX_CELLS // sum(1 if column.required else column.size for column in columns))
    for start in range(0, len(examples), rows):
        part = examples if len(examples) <= rows else Examples(examples.block[start : start + rows])
        yield pa.record_batch({column.name: _decode_column(part, column) for column in columns})


def _decode_column(examples: Examples, column: Column) -> pa.Array:
    entries = examples.features.get((column.feature, column.has_steps))
    if entries is None:
        _check_not_misplaced(examples, column)
        entries = examples.entries[:0]
    lists, records = examples.lists_of(entries)
    if column.has_steps:
        steps = offsets_of(entries[:, wire.END_LIST] - entries[:, wire.FIRST_LIST])
        cells = pa.ListArray.from_arrays(steps.astype(np.int32), _decode_lists(examples, column, lists, records))
        records = entries[:, wire.RECORD]
    else:
        present = lists[:, wire.KIND if column.shape is None or column.required else wire.COUNT] != 0
        if not present.all():
            lists, records = lists[present], records[present]
        cells = _decode_lists(examples, column, lists, records)
    return cells if len(records) == len(examples) else _fill_gaps(examples, column, cells, records)


def _decode_lists(examples: Examples, column: Column, lists: Ints, records: Ints) -> pa.Array:
    kind, kinds, counts = _KINDS[column.values], lists[:, wire.KIND], lists[:, wire.COUNT]
    if (wrong := (kinds != kind) & (counts > 0)).any():
        found = KIND_NAMES[kinds[wrong.argmax()]]
        raise TuneforkError(
            f"the feature {column.name!r} holds {found} values, not {KIND_NAMES.get(kind, 'none')}"
            f" ({examples.block.place(records[wrong.argmax()])})",
            f"Give it the type {found} in the schema.",
        )
    if column.shape is not None and (wrong := counts != column.size).any():
        raise TuneforkError(
            f"the feature {column.name!r} has length {counts[wrong.argmax()]:,}, not {column.size:,}"
            f" ({examples.block.place(records[wrong.argmax()])})",
            f"If its length varies, give it the shape {'[][]' if column.has_steps else '[]'} in the schema.",
        )
    values = examples.values_of(lists, kind) if kind else pa.nulls(0)
    if column.values == pa.string() and not is_utf8(values):
        first_bad = bisect_left(range(len(values)), True, key=lambda last: not is_utf8(values[: last + 1]))
        record = np.repeat(records, counts)[first_bad]
        raise TuneforkError(
            f"the feature {column.name!r} is not UTF-8 text ({examples.block.place(record)})",
            "Give it the type bytes in the schema.",
        )
    if kind == wire.BYTES_LIST:
        values = values.cast(pa.binary()).view(column.values)
    if column.shape is None:
        no_kind = kinds == wire.NO_KIND
        mask = pa.array(no_kind) if no_kind.any() else None
        return pa.ListArray.from_arrays(offsets_of(counts).astype(np.int32), values, mask=mask)
    for size in reversed(column.shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _fill_gaps(examples: Examples, column: Column, cells: pa.Array, records: Ints) -> pa.Array:
    """Spread the cells over the records that have them. The others get the default."""
    sources = np.full(len(examples), len(cells))
    sources[records] = np.arange(len(cells))
    if column.required:
        record = int(sources.argmax())
        held = [name.decode(errors="replace") for name, _ in Examples(examples.block[[record]]).features]
        raise TuneforkError(
            f"the feature {column.name!r} is missing ({examples.block.place(record)})",
            "It is there, but with no values."
            if column.name in held
            else f"That record has {listing(held) or 'none'}.",
            "" if column.name in held else did_you_mean(column.name, held),
            f'To fill it in, give a default in the schema: {{"{column.name}": {{"type": ..., "default": ...}}}}.',
        )
    filler = pa.nulls(1, column.type) if column.default is None else pa.repeat(column.default, 1)
    return pa.concat_arrays([cells, filler]).take(sources)


def _check_not_misplaced(examples: Examples, column: Column) -> None:
    """A variable-length feature may be missing, so one that is sought in the wrong place would come back empty."""
    entries = examples.features.get((column.feature, not column.has_steps))
    if entries is not None and column.is_declared and examples.lists_of(entries)[0][:, wire.COUNT].any():
        found, shape = ("a plain feature", "[]") if column.has_steps else ("a feature list", "[][]")
        raise TuneforkError(
            f"{column.name!r} is {found} ({examples.block.place(entries[0, wire.RECORD])})",
            f"Give it the shape {shape} in the schema.",
        )
