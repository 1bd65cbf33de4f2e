"""Arrow columns to serialised `Example` messages, saying so wherever TFRecord cannot hold a column as it is."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefork.data.arrow_types import values_of
from tunefork.data.tfrecord import frames
from tunefork.data.tfrecord.compiled import Ints
from tunefork.data.tfrecord.protobuf import empty_where_null, join_columns, join_rows, nest, tag, varints
from tunefork.data.tfrecord.spans import from_strings, is_utf8, offsets_of, to_strings
from tunefork.data.values import spelled
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

_LIST_TAGS = {"text or bytes": [tag(1)], "floats": [tag(2), tag(1)], "integers": [tag(3), tag(1)]}
"""Numbers are packed into one field of their list; strings have a field each."""
_CONTEXT, _FEATURE_LISTS = 1, 2
_TEXT_TYPES = (pa.string(), pa.large_string())
_BINARY_TYPES = (pa.binary(), pa.large_binary())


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


def raw_payloads(batch: pa.RecordBatch, first_row: int) -> pa.LargeBinaryArray:
    """The records' bytes, from a batch's only column."""
    if batch.num_columns != 1 or batch.column(0).type not in _BINARY_TYPES + _TEXT_TYPES:
        found = ", ".join(f"{column.name!r} ({column.type})" for column in batch.schema)
        raise TuneforkError(f"raw records need one column of bytes, not {found}", 'Give rows as {"record": b"..."}.')
    payloads = batch.column(0)
    if payloads.null_count:
        row = first_row + payloads.is_null().index(True).as_py()
        raise TuneforkError(f"row {row:,} is null", 'A raw record is bytes. Leave the row out, or give b"".')
    return payloads.cast(pa.large_binary())


class ExampleEncoder:
    """Encodes the batches of one file. Columns of lists of lists make each record a `SequenceExample`."""

    def __init__(self) -> None:
        self._features: dict[str, _FeatureEncoder] = {}

    def encode(self, batch: pa.RecordBatch, first_row: int) -> pa.LargeBinaryArray:
        names = batch.schema.names
        if not names:
            raise TuneforkError(f"row {first_row:,} has no columns", "A record needs at least one feature.")
        for name, column in zip(names, batch.columns, strict=True):
            if name not in self._features:
                self._features[name] = _FeatureEncoder(name)
            self._features[name].look_at(column)
        # A null is a feature of no kind, which keeps its column's place. TensorFlow allows that only in an Example.
        keep_nulls = not any(feature.has_steps for feature in self._features.values())
        rows = first_row + np.arange(len(batch))
        sections: dict[int, list[pa.LargeBinaryArray]] = {}
        for name, column in zip(names, batch.columns, strict=True):
            feature = self._features[name]
            cells = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            entries = feature.encode(cells, rows, keep_nulls)
            sections.setdefault(_FEATURE_LISTS if feature.has_steps else _CONTEXT, []).append(entries)
        return join_columns(*(nest([tag(section)], join_columns(*sections[section])) for section in sorted(sections)))

    def finish(self) -> None:
        for feature in self._features.values():
            feature.finish()


class _FeatureEncoder:
    def __init__(self, name: str) -> None:
        self.name = name
        key = nest([tag(1)], pa.array([name.encode()], pa.large_binary()))[0].as_py()
        self.entry = [tag(1), key + tag(2)]
        self.holds = ""
        self.has_untyped_lists = False
        self.has_steps = False
        self.is_written = False
        self.layout = ""
        self.lists_are_single: bool | None = None
        self.binary_is_utf8: bool | None = None
        self.warned: set[str] = set()

    def look_at(self, column: pa.Array) -> None:
        kind = column.type
        inner = kind.value_type if _is_list(kind) else kind
        if not pa.types.is_null(inner):  # nulls and empty lists fit either
            self.has_steps = _is_list(inner)

    def encode(self, column: pa.Array, rows: Ints, keep_nulls: bool) -> pa.LargeBinaryArray:
        """The column's map entry for each row."""
        self.is_written |= keep_nulls or column.null_count < len(column)
        if self.has_steps:
            steps, offsets = _unnest(column)
            features = self._features(steps, np.repeat(rows, np.diff(offsets)), [tag(1)])
            entries = nest(self.entry, join_rows(features, offsets))
        else:
            entries = self._features(column, rows, self.entry)
        return entries if keep_nulls else empty_where_null(column, entries)

    def finish(self) -> None:
        if not self.is_written:
            self._warn("is null in every row, so no record has it")
        if self.lists_are_single and not self.has_steps:
            self._warn("has one value in every list, so without a schema it is read back as single values")
        if self.binary_is_utf8:
            self._warn("holds bytes that are all valid UTF-8, so without a schema it is read back as text")

    def _features(self, cells: pa.Array, rows: Ints, within: list[bytes]) -> pa.LargeBinaryArray:
        """A `Feature` for each cell, nested in these tags. A null has no kind."""
        values, offsets = _unnest(cells)
        if _is_list(cells.type) and self.lists_are_single is not False and cells.null_count < len(cells):
            self.lists_are_single = len(values) == len(cells) - cells.null_count and int(np.diff(offsets).max()) == 1
        if values.null_count:
            row = _row_of(values.is_null().to_numpy(zero_copy_only=False), rows, offsets)
            raise TuneforkError(
                f"a list holds a null (column {self.name!r}, row {row:,})",
                "TFRecord has no null within a list. Fill it in, or write Parquet or JSON Lines.",
            )
        kind = values.type
        if pa.types.is_floating(kind):
            holds = "floats"
            lists = to_strings(self._floats(values, rows, offsets).view(np.uint8), 4 * offsets)
        elif pa.types.is_null(kind):
            self.has_untyped_lists |= not self.holds and cells.null_count < len(cells)
            holds = self.holds or "integers"
            lists = to_strings(np.empty(0, np.uint8), offsets)
        elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            holds = "integers"
            lists = varints(self._integers(values, rows, offsets), offsets)
        else:
            holds = "text or bytes"
            lists = join_rows(nest([tag(1)], self._strings(values)), offsets)
        if len(values):
            self._check_unchanged(holds, rows[0])
        tags = _LIST_TAGS[holds]
        if cells.null_count:
            return nest(within, empty_where_null(cells, nest(tags, lists)))
        return nest(within + tags, lists)

    def _integers(self, values: pa.Array, rows: Ints, offsets: Ints) -> Ints:
        if pa.types.is_boolean(values.type):
            self._warn("holds true and false, which TFRecord stores as 1 and 0")
        if values.type == pa.uint64():
            self._refuse_too_large(values, values.to_numpy() >= 2**63, "64-bit integers", rows, offsets)
        return values.to_numpy(zero_copy_only=False).astype(np.int64, copy=False)

    def _floats(self, values: pa.Array, rows: Ints, offsets: Ints) -> np.ndarray:
        exact = values.to_numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            stored = exact.astype("<f4")
        self._refuse_too_large(values, np.isinf(stored) & np.isfinite(exact), "32-bit floats", rows, offsets)
        if (rounded := (stored != exact) & ~np.isnan(exact)).any():
            self._refuse_lost_digits(exact, stored, rows, offsets)
            at = rounded.argmax()
            self._warn("is rounded to TFRecord's 32-bit floats", f": {exact[at]} becomes {float(stored[at])}")
        return stored

    def _refuse_lost_digits(self, exact: np.ndarray, stored: np.ndarray, rows: Ints, offsets: Ints) -> None:
        with np.errstate(invalid="ignore"):
            places = np.flatnonzero(abs(stored - exact) >= 0.5)
        # No float has all the digits of a number such as 1e30, so it is enough that it reads the same.
        lost = (at for at in places if abs(exact[at]) < 2**53 or float(str(stored[at])) != exact[at])
        if (at := next(lost, None)) is not None:
            raise TuneforkError(
                f"{exact[at]} would become {float(stored[at])} in TFRecord's 32-bit floats"
                f" (column {self.name!r}, row {_row_of(np.arange(len(exact)) == at, rows, offsets):,})",
                "They hold about seven digits. Make the column whole numbers or text, or write Parquet.",
            )

    def _strings(self, values: pa.Array) -> pa.LargeBinaryArray:
        kind = values.type
        if kind in _BINARY_TYPES or pa.types.is_fixed_size_binary(kind):
            strings = values.cast(pa.large_binary())
            if len(strings) and self.binary_is_utf8 is not False:
                self.binary_is_utf8 = is_utf8(strings)
            return strings
        if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or kind == pa.uuid():
            self._warn(f"is of type {kind}, which TFRecord lacks, so it is written as text")
            values = pa.array(map(spelled, values_of(values)), pa.large_string())
        elif kind not in _TEXT_TYPES:
            raise TuneforkError(
                f"the column {self.name!r} holds values of type {kind}",
                "TFRecord holds numbers, text and bytes: alone, in lists, or in lists of lists.",
                "Flatten the column, or write Parquet or JSON Lines.",
            )
        return values.cast(pa.large_string()).view(pa.large_binary())

    def _refuse_too_large(self, values: pa.Array, too_large: np.ndarray, kind: str, rows: Ints, offsets: Ints) -> None:
        if too_large.any():
            raise TuneforkError(
                f"{values[too_large.argmax()]} is too large for TFRecord's {kind}"
                f" (column {self.name!r}, row {_row_of(too_large, rows, offsets):,})",
                "Write the column as text, or write Parquet.",
            )

    def _check_unchanged(self, holds: str, row: int) -> None:
        layout = holds + " in steps" * self.has_steps
        if self.layout not in ("", layout):
            raise TuneforkError(
                f"the column {self.name!r} holds {self.layout} at first, but {layout} from row {row:,} on",
                "A feature must keep one kind to be read back. Give the column one type.",
            )
        if self.has_untyped_lists and layout != "integers":
            self._warn(
                "began with empty lists that were written as lists of integers, since no value had shown their type.",
                " TensorFlow may refuse those rows; give the rows as an Arrow table to set the type.",
            )
        self.holds, self.layout = holds, layout

    def _warn(self, change: str, example: str = "") -> None:
        if change not in self.warned:
            self.warned.add(change)
            warn(f"the column {self.name!r} {change}{example}")


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _unnest(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """The values of all cells and each cell's offset. A cell is a list, a single value, or null for none."""
    if pa.types.is_list(cells.type) and len(cells) and not cells.null_count:
        offsets = cells.offsets.to_numpy().astype(np.int64)
        return cells.flatten(), offsets - offsets[0]
    if _is_list(cells.type):
        return cells.flatten(), offsets_of(pc.list_value_length(cells).fill_null(0).to_numpy())
    if not cells.null_count:
        return cells, np.arange(len(cells) + 1, dtype=np.int64)
    return cells.drop_null(), offsets_of(cells.is_valid().to_numpy(zero_copy_only=False))


def _row_of(flagged_values: np.ndarray, rows: Ints, offsets: Ints) -> int:
    return int(rows[np.searchsorted(offsets, flagged_values.argmax(), side="right") - 1])
