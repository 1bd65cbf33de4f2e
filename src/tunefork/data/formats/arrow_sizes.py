"""What Parquet's pages and Arrow's buffers will unpack to. The files say so, but `pyarrow` does not tell."""

import mmap
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from tunefork.data.formats.unpacking import MOST_GROWTH, MOST_GROWTH_OF_ARRAYS, check_growth
from tunefork.data.limits import LONGEST_ROW
from tunefork.data.source import Source

# A compressed buffer begins with its length in eight bytes, and then with the mark of Zstandard or of LZ4.
_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12  # the types in Thrift's compact protocol
_UNPACKED, _PACKED = 2, 3  # fields of a page's header


def check_buffers(source: Source, schema: pa.Schema) -> None:
    """Refuse an Arrow file with a buffer that is far larger than the file."""
    has_text = any(re.search("string|binary", str(field.type)) for field in schema)
    growth = MOST_GROWTH if has_text else MOST_GROWTH_OF_ARRAYS
    with source.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = 0
        while found := _BUFFER.search(content, at):
            at = found.end()
            if at % 8 == 4:
                check_growth(source.name, len(content), int.from_bytes(content[at - 12 : at - 4], "little"), growth)


def check_pages(name: str, file: BinaryIO, metadata: Any) -> None:
    """Refuse a Parquet file with a page of text, or a list, that is far larger than it is in the file."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            what = f"the column {column.path_in_schema!r} of {name}"
            check_growth(what, column.total_compressed_size, 8 * column.num_values // max(1, group.num_rows))
            if column.physical_type == "BYTE_ARRAY" and column.total_uncompressed_size > LONGEST_ROW:
                for header in _page_headers(file, column):
                    check_growth(what, header.get(_PACKED, 0), header.get(_UNPACKED, 0))


def _page_headers(file: BinaryIO, column: Any) -> Iterator[dict[int, int]]:
    end = file.seek(column.dictionary_page_offset or column.data_page_offset) + column.total_compressed_size
    while file.tell() < end and (header := _struct(file)):
        yield header
        file.seek(header.get(_PACKED, 0), 1)


def _struct(file: BinaryIO, depth: int = 3) -> dict[int, int]:
    """Read a Thrift struct of the kinds that a page's header has, and return its numbers, none of which is negative."""
    numbers, field = {}, 0
    while head := int.from_bytes(file.read(1)):
        field, kind = field + (head >> 4) if head >> 4 else _varint(file) >> 1, head & 15
        if kind in _INTEGERS:
            numbers[field] = _varint(file) >> 1
        elif kind == _BINARY:
            file.seek(_varint(file), 1)
        elif kind == _STRUCT and depth:
            _struct(file, depth - 1)
        elif kind not in _BOOLEANS:
            return {}  # it is damaged, and Arrow will say so
    return numbers


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 56, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
