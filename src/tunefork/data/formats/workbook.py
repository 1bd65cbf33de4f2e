"""A workbook's sheets as rows of cells. A merged cell holds wherever it reaches, and empty space takes no memory."""

import re
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tunefork.data.files import name_of
from tunefork.data.formats.workbook_xml import Merge, Scanned, check_cells, scan_workbook
from tunefork.runtime.errors import TuneforkError

LONGEST_GAP = 1000
"""More empty rows than this in one stretch keep no row's place, and are given as one."""
_TALLEST_HEADER = 4  # rows
_TOO_MANY_CELLS = re.compile(r"Cell limit exceeded \((\d+)")
_DAMAGED = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class Sheet:
    """The rows and the columns that have a value of their own. A merged cell adds none, however far it reaches."""

    def __init__(self, loaded: Any, scanned: Scanned) -> None:
        self.name: str = loaded.name
        self.merges: Sequence[Merge] = loaded.merged_cell_ranges or scanned.merges.get(self.name, ())
        self.lines: list[int] = []  # from 0, as are the columns
        self.rows: list[list[Any]] = []
        unused = set(range(loaded.width))
        for line, cells in zip(scanned.rows, loaded.iter_rows() if loaded.height else (), strict=False):
            if cells.count("") < len(cells):
                unused -= {place for place in unused if cells[place] != ""}
                self.lines.append(line)
                self.rows.append(cells)
        is_used = [place not in unused for place in range(loaded.width)]
        self.columns = [scanned.columns[loaded.start[1] + place] for place in compress(range(loaded.width), is_used)]
        for cells in self.rows:
            # A workbook has one kind of number, so that 3 comes as 3.0.
            cells[:] = [int(cell) if _is_whole(cell) else cell for cell in compress(cells, is_used)]
        self._wide: list[tuple[range, range]] = []
        for rows, columns in filter(None, map(self._reach, self.merges)):
            for row in rows[1:]:
                self.rows[row][columns[0]] = self.rows[rows[0]][columns[0]]
            if len(columns) > 1:
                self._wide.append((rows, columns))

    def grid(self) -> Iterator[tuple[int, list[Any]]]:
        """Rows with their line numbers, and with the empty ones between them."""
        blank, last = [""] * len(self.columns), -1
        for line, cells in zip(self.lines, self.rows, strict=True):
            gap = range(last + 1, line)
            yield from ((empty + 1, blank) for empty in (gap if len(gap) <= LONGEST_GAP else gap[:1]))
            yield line + 1, cells
            last = line

    def long_gaps(self) -> list[range]:
        """The lines, from 1, of each stretch of empty rows that `grid` gives as one."""
        gaps = (range(above + 2, below + 1) for above, below in pairwise([-1, *self.lines]))
        return [gap for gap in gaps if len(gap) > LONGEST_GAP]

    def join_header(self, line: int) -> range:
        """Make one row of the header on `line` and the rows that it is merged with, and return their lines.

        A column is named by its lowest cell. If no cell of the header is merged, there are no such lines.
        """
        spans = [(top, end) for (top, _), (end, _) in self.merges if top < line <= end + 1 <= top + _TALLEST_HEADER]
        if not spans:
            return range(0)
        first, last = bisect_left(self.lines, min(spans)[0]), bisect_right(self.lines, max(end for _, end in spans)) - 1
        self.spread(range(first, last + 1))
        columns = zip(*self.rows[first : last + 1], strict=True)
        names = [next((cell for cell in reversed(cells) if cell != ""), "") for cells in columns]
        self.rows[first : last + 1] = [*([""] * len(names) for _ in range(first, last)), names]
        return range(self.lines[first] + 1, self.lines[last] + 2)

    def spread(self, among: range | None = None) -> None:
        """Give cells that are merged sideways to all their columns. One that is alone in its row is a heading."""
        for rows, columns in self._wide:
            for cells in (self.rows[row] for row in rows if among is None or row in among):
                if len(cells) - cells.count("") > 1:
                    cells[columns.start : columns.stop] = [cells[columns.start]] * len(columns)

    def _reach(self, merge: Merge) -> tuple[range, range] | None:
        """The places of a merged cell's rows and columns, unless it is empty."""
        (top, left), (bottom, right) = merge
        rows = range(bisect_left(self.lines, top), bisect_right(self.lines, bottom))
        columns = range(bisect_left(self.columns, left), bisect_right(self.columns, right))
        has_corner = rows and columns and (self.lines[rows[0]], self.columns[columns[0]]) == (top, left)
        return (rows, columns) if has_corner and self.rows[rows[0]][columns[0]] != "" else None


class Workbook:
    def __init__(self, path: Path) -> None:
        self._name, self._size, self.scanned = name_of(path), path.stat().st_size, Scanned()
        with self._refusing(), path.open("rb") as file:
            if file.peek().startswith(b"PK"):
                with zipfile.ZipFile(path) as archive:
                    self.scanned = scan_workbook(archive, self._name, self._size)
            self._loaded = CalamineWorkbook.from_filelike(self.scanned.copy or file)
        self.names: list[str] = self._loaded.sheet_names
        self.visible_names = [
            sheet.name
            for sheet in self._loaded.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]

    def sheet(self, name: str) -> Sheet:
        with self._refusing():
            return Sheet(self._loaded.get_sheet_by_name(name), self.scanned)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGED as error:
            if cells := _TOO_MANY_CELLS.search(str(error)):
                check_cells(self._name, self._size, int(cells[1]))
            raise TuneforkError(
                f"cannot read {self._name} as a workbook: {error}",
                "It is damaged or has a password: save it again. If it is really CSV, give --format csv.",
            ) from error


def _is_whole(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
