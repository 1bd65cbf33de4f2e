"""Workbooks. Excel's old and new formats and OpenDocument are read; .xlsx is written."""

import datetime
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.data.chunks import Chunk, as_rows, text_schema
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.formats.verbatim import has_archive_mark, mark_archive, verbatim_layout
from tunefork.data.layout import TOP_ROWS, Layout, find_layout, find_top
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.values import spelled
from tunefork.runtime.errors import TuneforkError, counted, listing
from tunefork.runtime.full_disk import full_disk_explained, scratch_folder

if TYPE_CHECKING:
    from tunefork.data.formats.workbook import Sheet, Workbook

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 1_048_576, 16_384, 32_767
_EXACT_BELOW = 10**15
_OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_NOTES = re.compile(
    r"^(notes?|read ?me|about|info|instructions?|guide(lines)?|help|cover|legend|code ?book|metadata)$"
    r"|data dictionary|说明|說明|备注|備註|封面|目录|指南",
    re.IGNORECASE,
)
_MOST_NOTES = 30  # lines
_USE_ANOTHER = "Write CSV or Parquet, which have no such limit."


def read(source: Source) -> Part:
    from tunefork.data.formats.workbook import Workbook

    workbook = Workbook(source.path)
    sheet = _chosen_sheet(workbook, source)
    source.findings.sheet = sheet.name
    layout = (
        verbatim_layout(source, sheet.grid()) if sheet.rows and has_archive_mark(source) else _layout(source, sheet)
    )
    if not layout.has_rows:
        return Part(text_schema(layout.names.values()), lambda tally: iter(()), has_rows=False)
    sheet.spread()  # only now, since titles and totals are known by their empty cells
    if workbook.scanned.has_errors:
        source.note("cells that show an error, such as #N/A or #NAME?, are read as empty.")
    if gaps := [gap for gap in sheet.long_gaps() if gap.start > 1]:
        source.note(f"line {gaps[-1].stop:,} lies far below the rest, and is read too. If it is stray, delete it.")

    def chunks(tally: Tally) -> Iterator[Chunk]:
        yield from tally.chunked(layout.rows(sheet.grid(), tally, _empty_as_none))
        tally.empty += sum(len(gap) - 1 for gap in gaps)

    return Part.surveyed(chunks)


def sheet_names(path: Path) -> list[str]:
    """The sheets of a file, whatever its ending. A file that is not a workbook has none."""
    with suppress(TuneforkError, OSError), path.open("rb") as file:
        if file.peek().startswith((b"PK", _OLD_EXCEL)):
            from tunefork.data.formats.workbook import Workbook

            return Workbook(path).names
    return []


def _layout(source: Source, sheet: "Sheet") -> Layout:
    start = list(islice(sheet.grid(), TOP_ROWS))
    top = find_top([cells for _, cells in start], source.options.header)
    if start and top.has_header and (lines := sheet.join_header(start[top.title_rows][0])):
        if len(lines) > 1:
            source.note(f"lines {lines[0]:,} to {lines[-1]:,} are one header, and the lowest cell names each column.")
        if top.is_sure:
            source = replace(source, options=replace(source.options, header=True))
    return find_layout(source, sheet.grid)


def _chosen_sheet(workbook: "Workbook", source: Source) -> "Sheet":
    names = workbook.names
    if source.options.sheet is not None:
        wanted = str(source.options.sheet).strip().casefold()
        known = {str(place): name for place, name in enumerate(names, 1)}
        known |= {name.strip().casefold(): name for name in names}
        if wanted not in known:
            raise TuneforkError(
                f"{source.name} has no sheet {source.options.sheet!r}",
                f"Its sheets are {listing(names)}. Give one to --sheet, by name or by position from 1.",
            )
        return workbook.sheet(known[wanted])
    filled = [sheet for sheet in map(workbook.sheet, workbook.visible_names) if sheet.rows]
    if not filled:
        raise TuneforkError(f"{source.name} has no rows", f"Its sheets, {listing(names)}, are empty or hidden.")
    outlines = [_Outline.of(sheet) for sheet in filled]
    outlines = [one for one in outlines if one.rows] or outlines[:1]
    tables = [one for one in outlines if not any(one.annotates(other) for other in outlines)] or outlines
    if len(tables) > 1:
        sizes = ", ".join(f"{one.sheet.name!r} ({counted(one.rows, 'row')})" for one in tables[:12])
        raise TuneforkError(
            f"{source.name} has {len(tables):,} sheets that hold a table: {sizes}",
            f'Name the one to read, as in --sheet "{tables[0].sheet.name}", or give its position from 1.',
        )
    chosen = tables[0].sheet
    if others := [sheet.name for sheet in filled if sheet is not chosen]:
        source.note(f"read the sheet {chosen.name!r}, and not {listing(others)}. --sheet picks another.")
    return chosen


@dataclass(frozen=True)
class _Outline:
    """What tells a sheet of data from one of notes."""

    sheet: "Sheet"
    rows: int  # below any header
    width: int
    has_header: bool

    @classmethod
    def of(cls, sheet: "Sheet") -> "_Outline":
        start = [cells for _, cells in islice(sheet.grid(), TOP_ROWS)]
        top = find_top(start)
        widths = [width for cells in start[top.title_rows :] if (width := sum(cell != "" for cell in cells))]
        has_header = top.has_header and top.is_sure
        rows = len(widths) - top.has_header + len(sheet.rows) - sum(cells.count("") < len(cells) for cells in start)
        # A lone line, or a row without usual names, is not an empty table.
        return cls(sheet, rows or int(not has_header), max(widths, default=0), has_header)

    def annotates(self, other: "_Outline") -> bool:
        """Whether this sheet holds notes on the `other`: by its name, or as a few lines that are no table like it."""
        if self is other or _NOTES.search(other.sheet.name):
            return False
        is_short = not self.has_header and self.rows <= _MOST_NOTES
        if _NOTES.search(self.sheet.name):
            is_alike = self.has_header and self.width == other.width and 2 * self.rows > other.rows
            return is_short or (self.rows <= other.rows and not is_alike)
        if other.has_header:
            return is_short and self.width != other.width and self.rows <= other.rows * (2 if self.width == 1 else 0.25)
        return is_short and self.width == 1 < other.width and self.rows < other.rows


def _empty_as_none(cell: Any) -> Any:
    return None if cell == "" else cell


def _is_workbook(source: Source) -> bool:
    members = source.zip_members
    is_open_document = "content.xml" in members and b"opendocument.spreadsheet" in source.start
    return source.start.startswith(_OLD_EXCEL) or is_open_document or any(n.startswith("xl/workbook") for n in members)


@contextmanager
def write(target: Target) -> Iterator[Write]:
    import xlsxwriter

    from tunefork.data.formats.sheet_text import ExactSheet

    names = target.schema.names
    if len(names) > MOST_COLUMNS:
        raise TuneforkError(f"{target.path} would have {len(names):,} columns, over {MOST_COLUMNS:,}", _USE_ANOTHER)
    line = 0

    def write_row(cells: list[Any]) -> None:
        nonlocal line
        if line == MOST_ROWS:
            raise TuneforkError(f"{target.path} would have over {MOST_ROWS:,} rows, all a sheet holds", _USE_ANOTHER)
        for place, cell in enumerate(cells):
            if cell is not None and _write_cell(sheet, line, place, cell, dates):
                raise TuneforkError(
                    f"{names[place]!r} in row {line:,} has {len(spelled(cell)):,} characters, and a cell of "
                    f"{target.path} holds {LONGEST_CELL:,}",
                    _USE_ANOTHER,
                )
        line += 1

    def write_chunk(chunk: Chunk) -> None:
        for row in as_rows(chunk):
            write_row([row.get(name) for name in names])

    # The workbook gets a file of its own: after a failure XlsxWriter leaves its archive open, to write on later.
    with scratch_folder() as scratch:
        finished = scratch / "book.xlsx"
        with xlsxwriter.Workbook(finished, {"constant_memory": True, "tmpdir": scratch}) as workbook:
            sheet = workbook.add_worksheet(worksheet_class=ExactSheet)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, max(0, len(names) - 1), 20)
            dates = {
                datetime.date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
                datetime.datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            }
            write_row(names)
            yield write_chunk
        mark_archive(finished)
        with finished.open("rb") as file, full_disk_explained(target.path):
            shutil.copyfileobj(file, target.file)


def _write_cell(sheet: Any, line: int, place: int, cell: Any, dates: dict[Any, Any]) -> int:
    """Text is written as text, so never as a formula or a link. So is what Excel would round. 0 means that it fits."""
    if isinstance(cell, bool):
        return sheet.write_boolean(line, place, cell)
    if (isinstance(cell, int) and abs(cell) < _EXACT_BELOW) or (isinstance(cell, float) and math.isfinite(cell)):
        return sheet.write_number(line, place, cell)
    is_finer = isinstance(cell, datetime.datetime) and (cell.tzinfo is not None or cell.microsecond % 1000)
    if type(cell) in dates and cell.year > 1900 and not is_finer:
        return sheet.write_datetime(line, place, cell, dates[type(cell)])
    return sheet.write_string(line, place, spelled(cell).encode(errors="backslashreplace").decode())


EXCEL = Format(
    "excel",
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    read,
    write,
    _is_workbook,
    is_text=False,
    never_written_as=(".xlsm", ".xlsb", ".xls", ".ods", ".gz", ".gzip", ".zlib"),
)
