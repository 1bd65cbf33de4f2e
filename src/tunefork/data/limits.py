"""How long and deep a row may be, and how far a file may unpack. The limits lie far above real files."""

import io
from typing import Any, BinaryIO, TextIO, cast

from tunefork.runtime.errors import TuneforkError

LONGEST_ROW = 120_000_000
"""The bytes of one row of a text file, once unpacked: a line, a row of CSV, a JSON value or a document."""
MOST_GROWTH = 100
"""How many times its size a file may unpack to at once, where that is over `LONGEST_ROW`. Real rows grow tenfold."""
DEEPEST_NESTING = 40
"""The levels of lists and objects in one row, the row itself included. Parquet cannot read back many more."""


def is_too_deep(row: Any) -> bool:
    """Whether lists and dicts are nested beyond `DEEPEST_NESTING`. It does not recurse, so any depth is safe."""
    level = [row]
    for _ in range(DEEPEST_NESTING + 1):
        nested = [value for value in level if isinstance(value, list | tuple | dict)]
        if not nested:
            return False
        level = [inner for value in nested for inner in (value.values() if isinstance(value, dict) else value)]
    return True


class RowTooLongError(TuneforkError):
    pass


class RowMeter(io.BufferedIOBase):
    """A file that refuses to give more than `LONGEST_ROW` bytes to one row. Its reader says where each row begins."""

    closed = False  # asked for at every line, and the inherited property is slow

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        self.begin_row(1)

    def begin_row(self, line: int) -> None:
        self.line, self.used = line, 0

    @property
    def room(self) -> int:
        return LONGEST_ROW - self.used

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(1 << 16), b""))
        content = self.file.read(size)
        self.used += len(content)
        if self.room < 0:
            raise RowTooLongError(
                f"{self.name}, line {self.line:,}: a row is longer than {LONGEST_ROW:,} bytes, which is the limit",
                "If it is one text, cut it into several rows. If not, look there for a quote that is never closed.",
            )
        return content

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def meter_of(text: TextIO) -> RowMeter:
    """The meter below a file from `Source.open_text`."""
    return cast(RowMeter, text.buffer)
