"""Arrow has many layouts for the same values. Every batch that comes in is brought to a few, which all writers know."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.data.limits import DEEPEST_NESTING
from tunefork.data.values import BEYOND_PYTHON, spelled
from tunefork.runtime.errors import TuneforkError

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_CATEGORIES = (pa.string(), pa.large_string())


def plain_schema(schema: pa.Schema, place: str) -> pa.Schema:
    """The schema that `plain_batch` gives."""
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    return plain_batch(empty, place).schema


def plain_batch(batch: pa.RecordBatch, place: str) -> pa.RecordBatch:
    """The same values without views, runs, unions or extension types. Categories of text and UUIDs keep their types."""
    check_fields(batch.schema, place)
    for index, field in enumerate(batch.schema):
        is_category = pa.types.is_dictionary(field.type) and field.type.value_type in _CATEGORIES
        if not (is_category or field.type == pa.uuid() or _is_plain(field.type)):
            column = _plain(batch.column(index))
            batch = batch.set_column(index, pa.field(field.name, column.type), column)
    return batch


def check_fields(schema: pa.Schema, place: str) -> None:
    """Refuse columns that are nested too deeply, and columns or keys of the same name."""
    _check_names(schema.names, "columns", place)
    for column in schema:
        level = [column.type]
        for _ in range(DEEPEST_NESTING):
            level = [kind for kind in map(_stored, level) if kind.num_fields]
            if not level:
                break
            for kind in filter(pa.types.is_struct, level):
                _check_names([field.name for field in kind], f"keys of {column.name!r}", place)
            level = [kind.field(index).type for kind in level for index in range(kind.num_fields)]
        else:
            raise too_deep(f"the column {column.name!r} of {place}")


def too_deep(what: str) -> TuneforkError:
    return TuneforkError(
        f"{what} is nested more than {DEEPEST_NESTING} deep, which is the limit", "Flatten it, or store it as text."
    )


def values_of(array: pa.Array) -> list[Any]:
    """The Python values of a plain array. A time that Python cannot hold, such as one in nanoseconds, stays Arrow's."""
    if "time64[ns]" not in str(array.type):  # where pandas is installed, Arrow would drop the nanoseconds
        with suppress(*BEYOND_PYTHON):
            return array.to_pylist()
    return list(map(_value, array))


def _value(cell: pa.Scalar) -> Any:
    if not cell.is_valid:
        return None
    if isinstance(cell, pa.UnionScalar):
        return _value(cell.value)
    if isinstance(cell, pa.StructScalar):
        return {name: _value(inner) for name, inner in cell.items()}
    if isinstance(cell, pa.MapScalar):
        return [tuple(entry.values()) for entry in values_of(cell.values)]
    if isinstance(cell, pa.ListScalar):
        return values_of(cell.values)
    with suppress(*BEYOND_PYTHON):
        if cell.type != pa.time64("ns") or not cell.value % 1000:
            return cell.as_py()
    return cell


def _check_names(names: list[str], what: str, place: str) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise TuneforkError(f"two {what} are called {twice!r} in {place}", "Two of the same name cannot be told apart.")


def _stored(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored(kind.storage_type)
    return _stored(kind.value_type) if pa.types.is_dictionary(kind) else kind


def _is_plain(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return False
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.StructType):
        return all(_is_plain(kind.field(index).type) for index in range(kind.num_fields))
    return not (kind.num_fields or pa.types.is_dictionary(kind) or kind in _VIEWS or _has_no_equal(kind))


def _has_no_equal(kind: pa.DataType) -> bool:
    """Whether no format that is written has such a type, so that the values become text."""
    return pa.types.is_union(kind) or pa.types.is_interval(kind) or (pa.types.is_decimal(kind) and kind.scale < 0)


def _plain(array: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    kind = array.type
    if _is_plain(kind):
        return array
    if _has_no_equal(kind) or kind == pa.uuid():
        return pa.array([None if (value := _value(cell)) is None else spelled(value) for cell in array], pa.string())
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(array)
    if isinstance(kind, pa.BaseExtensionType):
        return array.storage.cast(pa.bool_()) if kind == pa.bool8() else _plain(array.storage)
    if kind in _VIEWS:
        return array.cast(_VIEWS[kind])
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(array.run_ends.to_numpy(), array.offset + np.arange(len(array)), side="right")
        return _plain(array.values).take(runs)
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        return pa.StructArray.from_arrays([_plain(array.field(name)) for name in names], names, mask=array.is_null())
    lists = _entries(array) if pa.types.is_map(kind) else array
    offsets = np.cumsum(np.append(0, pc.list_value_length(lists).fill_null(0)), dtype=np.int32)
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *_plain(lists.flatten()).flatten(), mask=array.is_null())
    return pa.ListArray.from_arrays(offsets, _plain(lists.flatten()), mask=array.is_null())


def _entries(maps: pa.MapArray) -> pa.ListArray:
    """The maps as lists of keys and values. `view` would do, but aborts the process on an extension type."""
    kind = pa.list_(maps.type.field(0))
    return pa.Array.from_buffers(kind, len(maps), maps.buffers()[:2], offset=maps.offset, children=[maps.values])


def _tensors(array: pa.FixedShapeTensorArray) -> pa.Array:
    """Lists of lists in the tensors' shape, which Arrow keeps beside a flat list."""
    kind, present = array.type, array.is_valid().to_numpy(zero_copy_only=False)
    values = array.storage.flatten()
    order = np.arange(len(values)).reshape(present.sum(), *kind.shape)
    order = order.transpose(0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape))))
    values = _plain(values).take(order.ravel())
    for size in reversed(order.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values.take(pa.array(present.cumsum() - 1, mask=~present))
