"""Marks for files that tunefork wrote and that are read as they are, with no search for titles, totals or separators.

Other programs ignore the marks, and one that saves the file again drops them, so an edited file is read as any other.
"""

import codecs
import gzip
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tunefork.data.files import ending_of, open_bytes
from tunefork.data.layout import Grid, Layout
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Findings
from tunefork.runtime.errors import TuneforkError

_COMMENT = b"tunefork: one header, then rows"


class _Unsaid(Findings):
    def note(self, place: str, assumption: str) -> None:
        self.notes[assumption] = assumption


def as_source(path: Path) -> Source:
    """A file that was just written, to see how it would be read. What is assumed about it is kept, and not printed."""
    return Source(path, ReadOptions(), _Unsaid())


def verbatim_layout(source: Source, grid: Grid) -> Layout:
    """The first row has the names, and every other is data."""
    rows = iter(grid)
    names, has_rows = list(map(str, next(rows)[1])), False
    for line, cells in rows:
        if cells and len(cells) != len(names):
            problem = f"{source.name}, line {line:,} has {len(cells)} cells, but the table has {len(names)} columns"
            raise TuneforkError(problem, "Put double quotes around a cell that holds the separator.")
        has_rows = has_rows or any(str(cell).strip() for cell in cells)
    source.findings.header = True
    return Layout(dict(enumerate(names)), None, 1, has_rows, frozenset())


def mark_text(path: Path, first: str, replaced: int) -> None:
    """Put `first` in place of the file's first bytes, and give it the mark of a text file.

    That is a byte-order mark and a first row that ends in LF, where any next ends in CR LF as the caller sees to.
    """
    with tempfile.TemporaryFile(dir=path.parent) as rest:
        with path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        with open_bytes(path) as old:
            old.seek(replaced)
            shutil.copyfileobj(old, rest)
        rest.seek(0)
        with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) if is_packed else raw as new:
            new.write(f"\ufeff{first}".encode(errors="backslashreplace"))
            shutil.copyfileobj(rest, new)


def mark_lines(path: Path, is_misread: Callable[[Source], bool]) -> None:
    """Mark a file of one text a line, if it would be taken for something else."""
    with open_bytes(path) as file:
        first, second = file.readline(), file.readline()
    with suppress(TuneforkError):
        if not first or not (first.startswith(codecs.BOM_UTF8) or is_misread(as_source(path))):
            return
    mark_text(path, first.decode() + (second and second[:-1] + b"\r\n").decode(), len(first + second))


def are_marked_lines(source: Source) -> bool:
    if not source.start.startswith(codecs.BOM_UTF8) or source.options.separator or source.options.header:
        return False
    ends = [line[len(line.rstrip("\r\n")) :] for line in source.sample[:3]]
    return len(ends) > (ending_of(source.path) != ".txt") and ends == ["\n", "\r\n", "\n"][: len(ends)]


def mark_archive(path: Path) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = _COMMENT


def has_archive_mark(source: Source) -> bool:
    if source.options.header is False:
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(source.path) as archive:
        return archive.comment == _COMMENT
    return False
