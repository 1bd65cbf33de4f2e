"""A block of records parsed as `Example` or `SequenceExample` messages, and turned into checked Arrow columns."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunefork.data.tfrecord import wire
from tunefork.data.tfrecord.compiled import Bytes, Ints
from tunefork.data.tfrecord.compression import read_chunks
from tunefork.data.tfrecord.records import Block, Damage, Read, Scanner
from tunefork.data.tfrecord.schema import VALUE_TYPES, Column
from tunefork.data.tfrecord.spans import gather, is_utf8, offsets_of, ranges, to_strings
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing

RAW_COLUMN = "record"
KIND_NAMES = {wire.BYTES_LIST: "bytes", wire.FLOAT_LIST: "float32", wire.INT64_LIST: "int64"}
KIND_TYPES = {wire.NO_KIND: pa.null()} | {kind: VALUE_TYPES[name] for kind, name in KIND_NAMES.items()}
_KINDS = {values: kind for kind, values in KIND_TYPES.items()} | {pa.string(): wire.BYTES_LIST}
_MAX_CELLS = 2**22
Key = tuple[bytes, bool]
"""A feature's name, and whether it is one of a SequenceExample's feature lists."""


class Examples:
    """The tables of `wire.parse` for a block. Only a block whose records are all `sound` may be read further."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.sound = np.empty(len(block), np.bool_)
        starts, ends = np.ascontiguousarray(block.starts), np.ascontiguousarray(block.ends)
        room = np.full(3, (ends - starts).sum() // 16 + 1)
        while True:
            tables = [np.empty(shape, np.int64) for shape in zip(room, wire.WIDTHS, strict=True)]
            used = np.zeros(3, np.int64)
            self.entries, self.lists, self.runs = tables
            wire.parse(block.data, starts, ends, self.entries, self.lists, self.runs, used, self.sound.view(np.uint8))
            if (used <= room).all():
                break
            room = used + 1
        self.entries = self.entries[: used[wire.ENTRIES]]
        self.features = self._features() if self.sound.all() else {}

    def __len__(self) -> int:
        return len(self.block)

    def has(self, column: Column) -> bool:
        places = {column.has_steps, column.has_steps or column.is_matrix}
        return any((column.feature, has_steps) in self.features for has_steps in places)

    def _features(self) -> dict[Key, Ints]:
        """Each feature's entries, at most one a record. Features are in the order of their first appearance."""
        entries = self.entries
        if not len(entries):
            return {}
        spans = gather(self.block.data, entries[:, wire.NAME_START], entries[:, wire.NAME_END])
        if alike := self._features_if_alike(*spans):
            return alike
        names = to_strings(*spans).dictionary_encode()
        keys = 2 * names.indices.to_numpy() + entries[:, wire.HAS_STEPS]
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        keys, records = keys[order], entries[order, wire.RECORD]
        is_last = np.append((keys[1:] != keys[:-1]) | (records[1:] != records[:-1]), True)  # as in any protobuf map
        keys, entries = keys[is_last], entries.take(order[is_last], axis=0)
        cuts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1), len(keys)]
        spelled = names.dictionary.to_pylist()
        return {(spelled[keys[start] // 2], bool(keys[start] % 2)): entries[start:end] for start, end in pairwise(cuts)}

    def _features_if_alike(self, names: Bytes, offsets: Ints) -> dict[Key, Ints] | None:
        """Most files have the same features in the same order in every record, and then nothing needs sorting."""
        records, entries = len(self), self.entries
        if len(entries) % records or len(names) % records:
            return None
        each = len(entries) // records
        keys = [(names[offsets[n] : offsets[n + 1]].tobytes(), bool(entries[n, wire.HAS_STEPS])) for n in range(each)]
        repeating = [(names, len(names) // records), (np.diff(offsets), each), (entries[:, wire.HAS_STEPS], each)]
        if len(set(keys)) < each or not all(
            np.array_equal(one[step:], one[: len(one) - step]) for one, step in repeating
        ):
            return None
        found, numbers = {key: entries[n::each] for n, key in enumerate(keys)}, np.arange(records)
        return (
            found if all(np.array_equal(found[key][:, wire.RECORD], numbers) for key in (keys[0], keys[-1])) else None
        )

    def lists_of(self, entries: Ints) -> tuple[Ints, Ints]:
        """The lists that these entries hold, and the record that each is in."""
        first, end = entries[:, wire.FIRST_LIST], entries[:, wire.END_LIST]
        return self.lists.take(ranges(first, end), axis=0), np.repeat(entries[:, wire.RECORD], end - first)

    def values_of(self, lists: Ints, kind: int) -> pa.Array:
        """The values of these lists, end to end. Each list must be of this kind or empty."""
        first = lists[:, wire.FIRST_RUN]
        # An empty list of numbers may still have a run, which must not be taken for an empty string.
        runs = ranges(first, np.where(lists[:, wire.COUNT], lists[:, wire.END_RUN], first))
        starts, ends = self.runs[runs, wire.START], self.runs[runs, wire.END]
        if kind == wire.INT64_LIST:
            values = np.empty(lists[:, wire.COUNT].sum(), np.int64)
            wire.read_varints(self.block.data, starts, ends, values)
            return pa.array(values)
        data, offsets = gather(self.block.data, starts, ends)
        return pa.array(data.view("<f4")) if kind == wire.FLOAT_LIST else to_strings(data, offsets)


def read_examples(paths: Sequence[Path], damage: Damage, read: Read = read_chunks) -> Iterator[Examples]:
    for file in range(len(paths)):
        refusal, any_sound = None, False
        for block in Scanner(paths, file, damage, read).blocks():
            examples = Examples(block)
            if malformed := np.flatnonzero(~examples.sound).tolist():
                refusal = refusal or not_examples(block.place(malformed[0]))
                if not damage.skip:
                    raise refusal
                damage.found(
                    "a record is not a well-formed Example", partial(block.place, malformed[0]), len(malformed)
                )
                examples = Examples(block[examples.sound])
            if len(examples):
                any_sound = True
                yield examples
        if refusal and not any_sound:
            raise refusal
        damage.end_file()


def not_examples(place: str) -> TuneforkError:
    return TuneforkError(
        f"a record is not a tf.train.Example or SequenceExample ({place})",
        "Its checksums are right, so it holds some other kind of message, which has no columns to read.",
        "Get each record's bytes with tunefork.read_batches(path, raw=True), and parse them with the message's class.",
    )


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
        if not column.is_matrix:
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
    if column.is_matrix and (entries := examples.features.get((column.feature, True))) is not None:
        entries = entries[~np.isin(entries[:, wire.RECORD], records)]
        cells = pa.concat_arrays([cells, _decode_matrices(examples, column, entries)])
        return _fill_gaps(examples, column, cells, np.append(records, entries[:, wire.RECORD]))
    return cells if len(records) == len(examples) else _fill_gaps(examples, column, cells, records)


def _decode_matrices(examples: Examples, column: Column, entries: Ints) -> pa.Array:
    """A fixed shape from feature lists, which is how lists of lists are written."""
    height, *rest = column.shape or ()
    steps = entries[:, wire.END_LIST] - entries[:, wire.FIRST_LIST]
    if (wrong := steps != height).any():
        raise TuneforkError(
            f"the feature {column.name!r} has {steps[wrong.argmax()]:,} rows, not {height:,}"
            f" ({examples.block.place(entries[wrong.argmax(), wire.RECORD])})",
            "If their number varies, give it the shape [][] in the schema.",
        )
    rows = _decode_lists(examples, replace(column, shape=tuple(rest), has_steps=True), *examples.lists_of(entries))
    return pa.FixedSizeListArray.from_arrays(rows, height)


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
    if column.required and len(records) < len(examples):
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
