"""A look at a workbook's XML before calamine loads it.

Calamine keeps the whole rectangle from a sheet's first cell to its last, and every text however long. So texts are
measured first, and where cells lie far apart it is given a copy without the rows and columns between them.
"""

import html
import io
import re
import zipfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name

from tunefork.data.formats.unpacking import MOST_GROWTH_OF_REPEATS, check_growth
from tunefork.data.limits import LONGEST_ROW
from tunefork.runtime.errors import TuneforkError

Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged cell's first and last corner, from 0."""

FEW_CELLS = 1 << 18
MOST_CELLS, MOST_CELLS_A_BYTE = 1 << 23, 25
"""A sheet's rectangle may have this many cells, or so many for each byte of the file."""
_BLOCK = 1 << 20
_SHORT_TEXT = 200  # bytes: repeating such a text costs little more than the cell does
_STRINGS, _SHEET, _OPEN_DOCUMENT = "xl/sharedstrings.xml", re.compile(r"xl/worksheets/[^/]*\.xml"), "content.xml"
_LAST_START = re.compile(rb"(?s).*(?=<(?:\w+:)?(?:c|si|row|mergeCell|table-cell|table-row)[\s>/])")
_STRING = re.compile(rb"<(?:\w+:)?si[\s>/]")
_STRING_USED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,9})""")
_PLACE = rb"""(?:[^>]*?\sr=["']([A-Z]{1,3})(\d{1,9}))"""
_PLACED_CELL = re.compile(rb"<(?:\w+:)?c(?=\s)" + _PLACE)
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c(?=[\s>])" + _PLACE + rb"?+[^>]*+(?<!/)>(?!</)")
_TABLE_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*?)?(/?)>")
_COUNT = re.compile(rb'number-(rows-repeated|columns-repeated|rows-spanned|columns-spanned)="(\d{1,12})"')
_REPEATS = re.compile(rb'(?<=-repeated=")\d+')
_SPACES = re.compile(rb'text:c="(\d{1,18})"')


@dataclass
class Scanned:
    """What the XML of an `.xlsx` or `.ods` file tells. For the binary formats it stays empty."""

    has_errors: bool = False
    merges: dict[str, list[Merge]] = field(default_factory=lambda: defaultdict(list))
    """By sheet, for OpenDocument, whose merged cells calamine does not give."""
    copy: io.BytesIO | None = None
    rows: Sequence[int] = range(2**32)
    columns: Sequence[int] = range(2**32)
    """For each row and column that calamine gives, its place in the file."""


def scan_workbook(archive: zipfile.ZipFile, name: str, size: int) -> Scanned:
    """Refuse a workbook of `size` bytes that would fill the memory, and tell of any other what calamine cannot."""
    scan = _Scan(archive, name)
    unpacked = sum(member.file_size for member in archive.infolist())
    check_growth(name, size, unpacked)
    for member in sorted(archive.namelist(), key=lambda member: member.lower() != _STRINGS):
        if member.lower() == _STRINGS:
            scan.strings(member)
        elif _SHEET.fullmatch(member.lower()):
            scan.sheet(member)
        elif member == _OPEN_DOCUMENT:
            scan.tables(member)
    check_growth(name, size, unpacked + scan.repeated_bytes, MOST_GROWTH_OF_REPEATS)
    rows, columns = sorted(scan.rows), sorted(scan.columns)
    for row, column in scan.corners:
        height, width = bisect_left(rows, row) + 1, bisect_left(columns, column) + 1
        check_cells(name, size, height * width, f", as far as {xl_col_to_name(column)}{row + 1}")
        is_sparse = (row + 1) * (column + 1) > 2 * height * width + FEW_CELLS
        if is_sparse and scan.are_cells_placed and not scan.scanned.copy:
            scan.scanned.rows, scan.scanned.columns = rows, columns
            scan.scanned.copy = scan.closed_up()
    return scan.scanned


def check_cells(name: str, size: int, cells: int, reach: str = "") -> None:
    if cells > (most := max(MOST_CELLS, MOST_CELLS_A_BYTE * size)):
        raise TuneforkError(
            f"a sheet of {name} spreads over {cells:,} cells{reach}, and the limit for a file of its size is {most:,}",
            "Delete the cells outside the table, or save the sheet as CSV.",
        )


@cache
def _column_number(letters: bytes) -> int:
    return int(xl_cell_to_rowcol(f"{letters.decode()}1")[1])


class _Scan:
    """The rows and columns that are in use, in all sheets together."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name, self.scanned = archive, name, Scanned()
        self.rows, self.columns = {0}, {0}
        self.corners: list[tuple[int, int]] = []
        self.are_cells_placed = True  # a cell without an address follows the one before it
        self.long_strings: dict[int, int] = {}
        self.repeated_bytes = 0

    def strings(self, member: str) -> None:
        texts = (text for block in self._blocks(member) for text in _STRING.split(block)[1:])
        self.long_strings = {index: len(text) for index, text in enumerate(texts) if len(text) > _SHORT_TEXT}

    def sheet(self, member: str) -> None:
        rows: set[int] = set()
        letters: set[bytes] = set()
        for block in self._blocks(member):
            self.scanned.has_errors |= b' t="e"' in block  # calamine does not tell such cells from empty ones
            places = _FILLED_CELL.findall(block)
            letters.update(letter for letter, _ in places)
            rows.update(int(line) - 1 for line in {line for _, line in places} if line)
            if self.long_strings:
                self.repeated_bytes += sum(self.long_strings.get(int(at), 0) for at in _STRING_USED.findall(block))
        self.are_cells_placed &= b"" not in letters
        columns = set(map(_column_number, letters - {b""}))
        self.rows |= rows
        self.columns |= columns
        self.corners.append((max(rows, default=0), max(columns, default=0)))

    def tables(self, member: str) -> None:
        """OpenDocument gives no addresses. A row or a cell says how many times it stands there."""
        walk, sheet, height, width = _Walk(), "", 0, 0
        for block in self._blocks(member):
            self.repeated_bytes += sum(map(int, _SPACES.findall(block)))
            for tag in _TABLE_TAG.finditer(block):
                counts = walk.step(tag)
                if tag[1] == b"table":
                    named = re.search(rb'table:name="([^"]*)"', tag[0])
                    sheet, height, width = html.unescape(named[1].decode(errors="replace")) if named else "", 0, 0
                    self.corners.append((0, 0))
                self.rows.add(walk.rows.start)
                self.columns.add(walk.columns.start)
                if tag[1] == b"table-cell" and self.corners and (not tag[3] or b"office:value" in tag[0]):
                    if (times := len(walk.rows) * len(walk.columns)) > 1:
                        check_cells(self.name, 0, times)
                        self.repeated_bytes += times * (block.find(b"</table:table-cell>", tag.end()) - tag.end())
                        self.rows.update(walk.rows)
                        self.columns.update(walk.columns)
                    height, width = max(height, walk.rows.stop), max(width, walk.columns.stop)
                    self.corners[-1] = (height - 1, width - 1)
                    down, across = counts.get(b"rows-spanned", 1), counts.get(b"columns-spanned", 1)
                    if down * across > 1:
                        row, column = walk.rows.start, walk.columns.start
                        self.scanned.merges[sheet].append(((row, column), (row + down - 1, column + across - 1)))

    def closed_up(self) -> io.BytesIO:
        """A copy of the workbook with only the rows and columns that are in use."""
        rows, columns, walk = self.scanned.rows, self.scanned.columns, _Walk()

        def moved(cell: re.Match[bytes]) -> bytes:
            column, row = bisect_left(columns, _column_number(cell[1])), bisect_left(rows, int(cell[2]) - 1)
            return cell[0][: cell.start(1) - cell.start()] + f"{xl_col_to_name(min(column, 16_383))}{row + 1}".encode()

        def shortened(tag: re.Match[bytes]) -> bytes:
            walk.step(tag)
            kept, span = (rows, walk.rows) if tag[1] == b"table-row" else (columns, walk.columns)
            return _REPEATS.sub(b"%d" % (bisect_left(kept, span.stop) - bisect_left(kept, span.start)), tag[0])

        with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member in dict.fromkeys(self.archive.namelist()):
                with archive.open(member, "w", force_zip64=True) as file:
                    if _SHEET.fullmatch(member.lower()):
                        file.writelines(_PLACED_CELL.sub(moved, block) for block in self._blocks(member))
                    elif member == _OPEN_DOCUMENT:
                        file.writelines(_TABLE_TAG.sub(shortened, block) for block in self._blocks(member))
                    else:
                        file.write(self.archive.read(member))
        copy.seek(0)
        return copy

    def _blocks(self, member: str) -> Iterator[bytes]:
        """The member's XML, cut only where a row, a cell or a text begins."""
        held = bytearray()
        with self.archive.open(member) as file:
            while more := file.read(_BLOCK):
                if start := _LAST_START.match(more):
                    yield bytes(held) + start[0]
                    held.clear()
                held += more[start.end() if start else 0 :]
                if len(held) > LONGEST_ROW:
                    raise TuneforkError(
                        f"a cell of {self.name} is longer than {LONGEST_ROW:,} bytes, which is the limit",
                        "Excel itself allows 32,767 characters. Cut the text into several rows.",
                    )
        yield bytes(held)


class _Walk:
    """The rows and columns that the latest tag of an OpenDocument table stands for."""

    def __init__(self) -> None:
        self.rows = self.columns = range(0)

    def step(self, tag: re.Match[bytes]) -> dict[bytes, int]:
        counts = {name: int(count) or 1 for name, count in _COUNT.findall(tag[0])}  # pandas writes a span of 0
        if tag[1] == b"table":
            self.rows = self.columns = range(0)
        elif tag[1] == b"table-row":
            self.rows = range(self.rows.stop, self.rows.stop + counts.get(b"rows-repeated", 1))
            self.columns = range(0)
        else:
            self.columns = range(self.columns.stop, self.columns.stop + counts.get(b"columns-repeated", 1))
        return counts
