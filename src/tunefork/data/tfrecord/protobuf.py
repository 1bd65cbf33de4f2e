"""Build protobuf messages a column at a time: each function takes and returns one byte string a row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefork.data.tfrecord.compiled import Bytes, Ints, OutBytes, OutInts, signed, unsigned
from tunefork.data.tfrecord.spans import from_strings, offsets_of, to_strings
from tunefork.runtime.kernels import kernel, step

_MAX_VARINT_BYTES = 10


def tag(number: int) -> bytes:
    """What precedes the length of a length-delimited field."""
    return bytes([number << 3 | 2])


def nest(tags: Sequence[bytes], contents: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    """Each string as a field within a field, the outermost first. A tag may have constant fields before it."""
    data, offsets = from_strings(contents)
    tag_data = np.frombuffer(b"".join(tags), np.uint8)
    tag_offsets = offsets_of(np.array([len(each) for each in tags]))
    most_added = len(tag_data) + _MAX_VARINT_BYTES * len(tags)
    out = np.empty(offsets[-1] - offsets[0] + most_added * len(contents), np.uint8)
    out_offsets = np.zeros(len(offsets), np.int64)
    _write_fields(tag_data, tag_offsets, data, offsets, np.empty(len(tags), np.int64), out, out_offsets)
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


def join_columns(*columns: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*columns, pa.scalar(b"", pa.large_binary()))


def empty_where_null(source: pa.Array, strings: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    return pc.if_else(source.is_null(), pa.scalar(b"", pa.large_binary()), strings) if source.null_count else strings


@step
def _write_varint(out: OutBytes, at: int, value: int) -> int:
    while not 0 <= value < 0x80:
        out[at] = value & 0x7F | 0x80
        value = value >> 7 & (2**57 - 1)
        at += 1
    out[at] = value
    return at + 1


@kernel
def _write_varints(values: Ints, offsets: Ints, out: OutBytes, out_offsets: OutInts) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            value = values[unsigned(index)]
            if 0 <= value < 2**21:  # any token id, without a branch on its length
                second, third = signed(value >= 2**7), signed(value >= 2**14)
                word = value + (value & -(2**7)) + 2 * (value & -(2**14)) + (second << 7) + (third << 15)
                for byte in range(4):  # becomes one store
                    out[unsigned(at + byte)] = word >> 8 * byte & 0xFF
                at += 1 + second + third
            else:
                at = _write_varint(out, at, value)
        out_offsets[row + 1] = at


@kernel
def _write_fields(
    tags: Bytes, tag_offsets: Ints, data: Bytes, offsets: Ints, lengths: OutInts, out: OutBytes, out_offsets: OutInts
) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        start = offsets[row]
        length = inner_length = offsets[row + 1] - start
        for level in range(len(lengths) - 1, -1, -1):
            lengths[level] = length
            varint_bytes = 1 + (length >= 2**7) + (length >= 2**14) + (length >= 2**21) + (length >= 2**28)
            length += tag_offsets[level + 1] - tag_offsets[level] + varint_bytes
        for level in range(len(lengths)):
            for byte in range(tag_offsets[level], tag_offsets[level + 1]):
                out[at] = tags[byte]
                at += 1
            at = _write_varint(out, at, lengths[level])
        for byte in range(inner_length):
            out[unsigned(at + byte)] = data[unsigned(start + byte)]
        at += inner_length
        out_offsets[row + 1] = at
