"""What Parquet's pages and Arrow's buffers will unpack to. The files say so, but `pyarrow` does not tell."""

import mmap
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tunefork.data.chunks import CHUNK_ROWS
from tunefork.data.formats.unpacking import MOST_GROWTH_OF_REPEATS, check_growth
from tunefork.data.limits import LONGEST_ROW, MOST_GROWTH
from tunefork.data.source import Source

# A compressed buffer begins with its length in eight bytes, and then with the mark of Zstandard or of LZ4.
_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12  # the types in Thrift's compact protocol
_MANY_ROWS, _FEW_ROWS = 4 * CHUNK_ROWS, CHUNK_ROWS // 4
_UNPACKED, _PACKED = 2, 3  # fields of a page's header


def check_buffers(source: Source, schema: pa.Schema) -> None:
    """Refuse an Arrow file with a buffer that is far larger than the file."""
    types = " ".join(str(field.type) for field in schema)
    is_text = re.search("string|binary", types) and not re.search(r"list<\w+: u?int", types)
    growth = MOST_GROWTH if is_text else MOST_GROWTH_OF_REPEATS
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


def rows_at_once(name: str, file: BinaryIO, metadata: Any, index: int) -> int:
    """How many rows of a Parquet row group to read at once, or a refusal if even a few would fill the memory.

    A text in a column's dictionary is stored once, and takes its room again in each row that has it.
    """
    group, rows = metadata.row_group(index), _MANY_ROWS
    for column in map(group.column, range(group.num_columns)):
        values_a_row = column.num_values / max(1, group.num_rows)
        values = min(column.num_values, _MANY_ROWS * values_a_row)
        if column.physical_type != "BYTE_ARRAY" or not column.has_dictionary_page:
            continue
        if values * next(_page_headers(file, column), {}).get(_UNPACKED, 0) <= LONGEST_ROW:
            continue
        texts = partial(_coded_texts, file, metadata, index, column.path_in_schema)
        longest = max((_lengths(first.dictionary).max(initial=0) for first in islice(texts(1), 1)), default=0)
        if values * longest > LONGEST_ROW:
            rows = _FEW_ROWS
        if _FEW_ROWS * values_a_row * longest > max(LONGEST_ROW, MOST_GROWTH * column.total_compressed_size):
            for some in texts(_FEW_ROWS):
                unpacked = _lengths(some.dictionary)[some.indices.drop_null().to_numpy()].sum()
                check_growth(f"the column {column.path_in_schema!r} of {name}", column.total_compressed_size, unpacked)
    return rows


def _coded_texts(file: BinaryIO, metadata: Any, group: int, path: str, rows: int) -> Iterator[pa.DictionaryArray]:
    """The texts of one column, for so many rows at a time, as a dictionary and indices into it."""
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, metadata=metadata, read_dictionary=[path], buffer_size=1 << 20, pre_buffer=False)
    for batch in parquet.iter_batches(rows, [group], [path], use_threads=False):
        for array in batch.columns:
            while array.type.num_fields:
                array = array.field(0) if pa.types.is_struct(array.type) else array.values
            if pa.types.is_dictionary(array.type):
                yield array


def _lengths(texts: pa.Array) -> np.ndarray:
    import pyarrow.compute as pc

    return pc.binary_length(texts).to_numpy().astype(np.int64)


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
