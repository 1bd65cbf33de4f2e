"""Build protobuf messages a column at a time: each function takes and returns one byte string a row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefork.data.tfrecord.compiled import BYTES, INT, INTS, OUT_BYTES, OUT_INTS, Bytes, Ints, kernel, step, unsigned
from tunefork.data.tfrecord.spans import from_strings, to_strings

_MAX_VARINT_BYTES = 10


def field(number: int, contents: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    """Each string as a length-delimited field."""
    data, offsets = from_strings(contents)
    out = np.empty(offsets[-1] - offsets[0] + (1 + _MAX_VARINT_BYTES) * len(contents), np.uint8)
    out_offsets = np.zeros(len(offsets), np.int64)
    _write_fields(number << 3 | 2, data, offsets, out, out_offsets)
    return to_strings(out, out_offsets)


def varints(values: Ints, offsets: Ints) -> pa.LargeBinaryArray:
    """The values between each pair of offsets, packed."""
    out = np.empty(_MAX_VARINT_BYTES * len(values), np.uint8)
    out_offsets = np.zeros(len(offsets), np.int64)
    _write_varints(values, offsets, out, out_offsets)
    return to_strings(out, out_offsets)


def join_rows(strings: pa.LargeBinaryArray, offsets: Ints) -> pa.LargeBinaryArray:
    """The strings between each pair of offsets, as one."""
    data, byte_offsets = from_strings(strings)
    return to_strings(data, byte_offsets[offsets])


def join_columns(*columns: pa.LargeBinaryArray | pa.LargeBinaryScalar) -> pa.LargeBinaryArray:
    return pc.binary_join_element_wise(*columns, pa.scalar(b"", pa.large_binary()))


def empty_where_null(source: pa.Array, strings: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    return pc.if_else(source.is_null(), pa.scalar(b"", pa.large_binary()), strings) if source.null_count else strings


@step
def _write_varint(out: Bytes, at: int, value: int) -> int:
    while not 0 <= value < 0x80:
        out[at] = value & 0x7F | 0x80
        value = value >> 7 & (2**57 - 1)
        at += 1
    out[at] = value
    return at + 1


@kernel(INTS, INTS, OUT_BYTES, OUT_INTS)
def _write_varints(values: Ints, offsets: Ints, out: Bytes, out_offsets: Ints) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            value = values[unsigned(index)]
            if 0 <= value < 2**21:  # any token id, without a branch on its length
                second, third = value >= 2**7, value >= 2**14
                out[unsigned(at)] = value & 0x7F | second << 7
                out[unsigned(at + 1)] = value >> 7 & 0x7F | third << 7
                out[unsigned(at + 2)] = value >> 14
                at += 1 + second + third
            else:
                at = _write_varint(out, at, value)
        out_offsets[row + 1] = at


@kernel(INT, BYTES, INTS, OUT_BYTES, OUT_INTS)
def _write_fields(tag: int, data: Bytes, offsets: Ints, out: Bytes, out_offsets: Ints) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        start = offsets[row]
        length = offsets[row + 1] - start
        out[at] = tag
        at = _write_varint(out, at + 1, length)
        for byte in range(length):
            out[unsigned(at + byte)] = data[unsigned(start + byte)]
        at += length
        out_offsets[row + 1] = at
