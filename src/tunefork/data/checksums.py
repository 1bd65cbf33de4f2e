"""Short values that change when data does. They notice accidents, and are no defence against forgery."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from tunefork.data.chunks import Chunk, as_rows
from tunefork.data.opened import OpenedTable
from tunefork.data.table import Table
from tunefork.data.values import as_json

_BLOCK = 1 << 20


def checksum(pieces: Iterable[Any]) -> str:
    """The CRC-32C of bytes or contiguous arrays, end to end. It is seven times as fast as SHA-256."""
    value = 0
    for piece in pieces:
        value = google_crc32c.extend(value, piece)
    return f"{value:08x}"


def file_checksum(paths: Iterable[Path]) -> str:
    return checksum(block for path in paths for block in _blocks(path))


def table_checksum(table: Table, limit: int | None) -> str:
    """The checksum of a table's files, which is quickest, or else of its first `limit` rows."""
    is_in_files = table.paths and all(path.is_file() for path in table.paths)
    if limit is None and is_in_files and not (isinstance(table, OpenedTable) and table.differs_from_files()):
        return file_checksum(table.paths)
    return checksum(map(_spelled, table.chunks(limit)))


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_BLOCK), b"")


def _spelled(chunk: Chunk) -> bytes:
    try:
        text = as_json(as_rows(chunk))
    except (TypeError, ValueError):  # a key that JSON cannot hold, or a time that Python cannot
        text = repr(chunk)
    return text.encode(errors="backslashreplace")
