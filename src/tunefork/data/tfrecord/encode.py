"""Arrow columns to serialised `Example` messages, saying so wherever TFRecord cannot hold a column as it is."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefork.data.tfrecord import frames
from tunefork.data.tfrecord.compiled import Ints
from tunefork.data.tfrecord.protobuf import empty_where_null, field, join_columns, join_rows, varints
from tunefork.data.tfrecord.spans import from_strings, is_utf8, offsets_of, to_strings
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_CONTEXT, _FEATURE_LISTS = 1, 2
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def frame_records(payloads: pa.LargeBinaryArray, first_row: int) -> memoryview:
    data, offsets = from_strings(payloads)
    lengths = np.diff(offsets)
    if (too_long := lengths > frames.MAX_RECORD_BYTES).any():
        raise TuneforkError(
            f"row {first_row + too_long.argmax():,} makes a record of {lengths[too_long.argmax()]:,} bytes,"
            f" over the limit of {frames.MAX_RECORD_BYTES:,}",
            "Split it into smaller rows.",
        )
    out = np.empty(lengths.sum() + frames.FRAME_BYTES * len(lengths), np.uint8)
    frames.frame(data, offsets, out)
    return out.data


class RawEncoder:
    """Takes the records' bytes from a batch's only column."""

    def encode(self, batch: pa.RecordBatch, first_row: int) -> pa.LargeBinaryArray:
        if batch.num_columns != 1 or batch.column(0).type not in _BINARY_TYPES + _TEXT_TYPES:
            found = ", ".join(f"{column.name!r} ({column.type})" for column in batch.schema)
            raise TuneforkError(
                f"raw records need one column of bytes, not {found}", 'Give rows as {"record": b"..."}.'
            )
        payloads = batch.column(0)
        if payloads.null_count:
            row = first_row + payloads.is_null().index(True).as_py()
            raise TuneforkError(f"row {row:,} is null", 'A raw record is bytes. Leave the row out, or give b"".')
        return payloads.cast(pa.large_binary())

    def finish(self) -> None:
        pass


class ExampleEncoder:
    """Encodes the batches of one file. Columns of lists of lists make each record a `SequenceExample`."""

    def __init__(self) -> None:
        self._features: dict[str, _FeatureEncoder] = {}

    def encode(self, batch: pa.RecordBatch, first_row: int) -> pa.LargeBinaryArray:
        names = batch.schema.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise TuneforkError(
                f"two columns are called {twice!r}", "A record holds one feature of a name. Rename one."
            )
        if not names:
            raise TuneforkError(f"row {first_row:,} has no columns", "A record needs at least one feature.")
        sections: dict[int, list[pa.LargeBinaryArray]] = {}
        for name, column in zip(names, batch.columns, strict=True):
            if name not in self._features:
                self._features[name] = _FeatureEncoder(name)
            section, entries = self._features[name].encode(column, first_row + np.arange(len(batch)))
            sections.setdefault(section, []).append(entries)
        return join_columns(*(field(section, join_columns(*sections[section])) for section in sorted(sections)))

    def finish(self) -> None:
        for feature in self._features.values():
            feature.finish()


class _FeatureEncoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.key = field(1, pa.array([name.encode()], pa.large_binary()))[0]
        self.holds = ""
        self.has_steps = False
        self.list_lengths: set[int] = set()
        self.binary_is_utf8: bool | None = None
        self.warned: set[str] = set()

    def encode(self, column: pa.Array, rows: Ints) -> tuple[int, pa.LargeBinaryArray]:
        """The section of the message that the column belongs in, and its map entry for each row."""
        column = _plain(column)
        self.has_steps |= _is_list(column.type) and _is_list(column.type.value_type)
        if not self.has_steps:
            return _CONTEXT, self._entries(self._features(column, rows))
        steps, offsets = _unnest(column)
        features = self._features(steps, np.repeat(rows, np.diff(offsets)))
        return _FEATURE_LISTS, empty_where_null(column, self._entries(join_rows(field(1, features), offsets)))

    def finish(self) -> None:
        if self.list_lengths == {1} and not self.has_steps:
            self._warn("has one value in every list, so without a schema it is read back as single values")
        if self.binary_is_utf8:
            self._warn("holds bytes that are all valid UTF-8, so without a schema it is read back as text")

    def _entries(self, values: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
        return field(1, join_columns(self.key, field(2, values)))

    def _features(self, cells: pa.Array, rows: Ints) -> pa.LargeBinaryArray:
        """A `Feature` for each cell. A null becomes a feature of no kind, which TensorFlow takes as missing."""
        values, offsets = _unnest(cells)
        if _is_list(cells.type) and cells.null_count < len(cells):
            self.list_lengths.update(pc.min_max(pc.list_value_length(cells)).as_py().values())
        if values.null_count:
            row = _row_of(values.is_null().to_numpy(zero_copy_only=False), rows, offsets)
            raise TuneforkError(
                f"a list holds a null (column {self.name!r}, row {row:,})",
                "TFRecord has no null within a list. Fill it in, or write Parquet or JSON Lines.",
            )
        kind = values.type
        if pa.types.is_floating(kind):
            number, holds = _FLOAT_LIST, "floats"
            lists = field(1, to_strings(self._floats(values, rows, offsets).view(np.uint8), 4 * offsets))
        elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
            number, holds = _INT64_LIST, "integers"
            lists = field(1, varints(self._integers(values, rows, offsets), offsets))
        else:
            number, holds = _BYTES_LIST, "text or bytes"
            lists = join_rows(field(1, self._strings(values)), offsets)
        if len(values):
            self._check_unchanged(holds + " in steps" * self.has_steps, rows[0])
        return empty_where_null(cells, field(number, lists))

    def _integers(self, values: pa.Array, rows: Ints, offsets: Ints) -> Ints:
        if pa.types.is_boolean(values.type):
            self._warn("holds true and false, which TFRecord stores as 1 and 0")
        if values.type == pa.uint64() and (too_large := values.to_numpy() >= 2**63).any():
            raise TuneforkError(
                f"{values[too_large.argmax()]} is too large for TFRecord's 64-bit integers"
                f" (column {self.name!r}, row {_row_of(too_large, rows, offsets):,})",
                "Write the column as text, or write Parquet.",
            )
        return values.cast(pa.int64()).to_numpy()

    def _floats(self, values: pa.Array, rows: Ints, offsets: Ints) -> np.ndarray:
        exact = values.to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            stored = exact.astype("<f4")
        if (too_large := np.isinf(stored) & np.isfinite(exact)).any():
            raise TuneforkError(
                f"{exact[too_large.argmax()]} is too large for TFRecord's 32-bit floats"
                f" (column {self.name!r}, row {_row_of(too_large, rows, offsets):,})",
                "Write the column as text, or write Parquet.",
            )
        if (rounded := (stored != exact) & ~np.isnan(exact)).any():
            at = rounded.argmax()
            self._warn("is rounded to TFRecord's 32-bit floats", f": {exact[at]} becomes {float(stored[at])}")
        return stored

    def _strings(self, values: pa.Array) -> pa.LargeBinaryArray:
        kind = values.type
        if kind in _BINARY_TYPES or pa.types.is_fixed_size_binary(kind):
            strings = values.cast(pa.large_binary())
            if len(strings) and self.binary_is_utf8 is not False:
                self.binary_is_utf8 = is_utf8(strings)
            return strings
        if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
            self._warn(f"is of type {kind}, which TFRecord lacks, so it is written as text")
        elif kind not in _TEXT_TYPES:
            raise TuneforkError(
                f"the column {self.name!r} holds values of type {kind}",
                "TFRecord holds numbers, text and bytes: alone, in lists, or in lists of lists.",
                "Flatten the column, or write Parquet or JSON Lines.",
            )
        return values.cast(pa.large_string()).view(pa.large_binary())

    def _check_unchanged(self, holds: str, row: int) -> None:
        if self.holds not in ("", holds):
            raise TuneforkError(
                f"the column {self.name!r} holds {self.holds} at first, but {holds} from row {row:,} on",
                "A feature must keep one kind to be read back. Give the column one type.",
            )
        self.holds = holds

    def _warn(self, change: str, example: str = "") -> None:
        if change not in self.warned:
            self.warned.add(change)
            warn(f"the column {self.name!r} {change}{example}")


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return _plain(array.storage)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _unnest(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """The values of all cells and each cell's offset. A cell is a list, a single value, or null for none."""
    if _is_list(cells.type):
        return _plain(cells.flatten()), offsets_of(pc.list_value_length(cells).fill_null(0).to_numpy())
    if not cells.null_count:
        return cells, np.arange(len(cells) + 1, dtype=np.int64)
    return cells.drop_null(), offsets_of(cells.is_valid().to_numpy(zero_copy_only=False))


def _row_of(flagged_values: np.ndarray, rows: Ints, offsets: Ints) -> int:
    return int(rows[np.searchsorted(offsets, flagged_values.argmax(), side="right") - 1])
