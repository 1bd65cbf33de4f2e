"""What a file format provides."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import pyarrow as pa

from tunefork.data.chunks import Chunk, mixed_columns
from tunefork.data.source import Source
from tunefork.data.table import Part
from tunefork.runtime.errors import listing
from tunefork.runtime.progress import note

Write: TypeAlias = Callable[[Chunk], object]


@dataclass(frozen=True)
class Target:
    """One output file, open for writing."""

    file: BinaryIO
    path: Path
    """The name that it will have."""
    schema: pa.Schema
    """Complete only for a format that `needs_columns`."""

    def write(self, text: str) -> None:
        """Add text as UTF-8. Half of a surrogate pair, which no file can hold, is escaped."""
        self.file.write(text.encode(errors="backslashreplace"))


@dataclass(frozen=True)
class Format:
    name: str
    endings: tuple[str, ...]
    read: Callable[[Source], Part]
    write: Callable[[Target], AbstractContextManager[Write]] | None = None
    recognises: Callable[[Source], bool] = lambda source: False
    read_shards: Callable[[Sequence[Source]], Part] | None = None
    """For a format that must see all of its files to tell their columns."""
    is_text: bool = True
    """A format that is not text is known by its content, whatever the file's ending."""
    writes_arrow: bool = False
    """Whether its writer works from Arrow batches, and not from each row's own values."""
    needs_columns: bool = True
    """Whether its writer must know every column before the first row."""
    proofread: Callable[[Path, Sequence[str]], None] | None = None
    """Given a finished file and its columns, sees to it that the file is read as it was written."""
    never_written_as: tuple[str, ...] = (".zlib",)
    """Endings that promise something that the writer does not give."""


def note_mixed_columns(path: Path, schema: pa.Schema) -> None:
    """Tell the user which columns became text because the format gives each column one type."""
    if mixed := mixed_columns(schema):
        note(f"{path}: wrote {listing(mixed)} as text, since no other type holds all the values.")
