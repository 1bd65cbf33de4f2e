"""Marks for files that tunefork wrote and that are read as they are, with no search for titles, totals or separators.

Other programs ignore the marks, and one that saves the file again drops them, so an edited file is read as any other.
"""

import gzip
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from tunefork.data.files import open_bytes
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Findings

_COMMENT = b"tunefork: one header, then rows"


class _Unsaid(Findings):
    def note(self, place: str, assumption: str) -> None:
        self.notes[assumption] = assumption


def as_source(path: Path) -> Source:
    """A file that was just written, to see how it would be read. What is assumed about it is kept, and not printed."""
    return Source(path, ReadOptions(), _Unsaid())


def mark_text(path: Path, first: str, replaced: int) -> None:
    """Put `first` in place of the file's first bytes, and give it the mark of a text file.

    That is a byte-order mark and a first row that ends in LF, where the next ends in CR LF as the caller sees to.
    """
    with tempfile.TemporaryFile(dir=path.parent) as rest:
        with path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        with open_bytes(path) as file:
            file.seek(replaced)
            shutil.copyfileobj(file, rest)
        rest.seek(0)
        with path.open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else file as new:
            new.write(f"\ufeff{first}".encode(errors="backslashreplace"))
            shutil.copyfileobj(rest, new)


def mark_archive(path: Path) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = _COMMENT


def has_archive_mark(source: Source) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(source.path) as archive:
        return archive.comment == _COMMENT
    return False
