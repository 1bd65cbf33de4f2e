"""Arrow columns as NumPy arrays: shaped, padded or ragged."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.runtime.errors import TuneforkError

LENGTH_SUFFIXES = ("_length", "_step_length")
MAX_PADDED_VALUES = 2**30


def is_numeric(kind: pa.DataType) -> bool:
    return is_numeric(kind.value_type) if pa.types.is_nested(kind) else kind in (pa.int64(), pa.float32())


def length_names(name: str, kind: pa.DataType) -> list[str]:
    """What a padded column's lengths are called: one name for each of its dimensions that varies."""
    if not (is_numeric(kind) and pa.types.is_list(kind)):
        return []
    return [name + suffix for suffix in LENGTH_SUFFIXES[: 1 + pa.types.is_list(kind.value_type)]]


def padded(name: str, column: pa.Array, pad: float) -> list[np.ndarray]:
    """The values as (rows, longest, ...), then the lengths of each dimension that varies."""
    if not pa.types.is_list(column.type):
        return [_shaped(column)]
    lengths = _lengths(column)
    values, *inner_lengths = padded(name, column.flatten(), pad)
    longest = int(lengths.max(initial=0))
    if len(lengths) * longest * np.prod(values.shape[1:], dtype=object) > MAX_PADDED_VALUES:
        raise TuneforkError(
            f"padding {len(lengths):,} lists of {name!r} to length {longest:,} is over the limit of"
            f" {MAX_PADDED_VALUES:,} values",
            "Use a smaller batch_size, or pad=None.",
        )
    is_real = np.arange(longest) < lengths[:, None]
    return [_spread(values, is_real, pad), lengths, *(_spread(inner, is_real, 0) for inner in inner_lengths)]


def ragged(column: pa.Array) -> Any:
    """One array if the shape is fixed, else a list with each row's own array, or each row's list of them."""
    if not pa.types.is_list(column.type):
        return _shaped(column)
    values = ragged(column.flatten())
    return [values[start:end] for start, end in pairwise([0, *np.cumsum(_lengths(column)).tolist()])]


def _lengths(column: pa.ListArray) -> np.ndarray:
    return np.diff(column.offsets.to_numpy()).astype(np.int64)


def _shaped(column: pa.Array) -> np.ndarray:
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    return column.to_numpy().reshape(shape).copy()


def _spread(values: np.ndarray, is_real: np.ndarray, pad: float) -> np.ndarray:
    out = np.full(is_real.shape + values.shape[1:], pad, values.dtype)
    out[is_real] = values
    return out
