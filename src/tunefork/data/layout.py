"""Where the table is in a grid of cells: below which title, and under which names. CSV and Excel share this."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any, TypeAlias

from tunefork.data.chunks import Row
from tunefork.data.columns import is_usual_name, unnamed
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import Tally
from tunefork.data.values import NUMBER, spelled
from tunefork.runtime.errors import TuneforkError, listing

Grid: TypeAlias = Iterable[tuple[int, Sequence[Any]]]
"""Rows of cells, each with the line number that the user sees."""

TOP_ROWS = 200
MOST_TITLE_ROWS = 20
_PROSE = re.compile(r"[.!?]$|[，。！？]|(\S+\s+){4}\S|.{50}|[\u3040-\u9fff]{7}|^\[.*\]$")
_DETAIL = re.compile(r"[:：]|\d{4}[-/.年]\d|\d[-/.]\d{4}")
_DIGITS = re.compile(r"\d+")
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}


@dataclass(frozen=True)
class Top:
    """What comes before the data."""

    title_rows: int
    has_header: bool
    usual_names: int = 0
    is_sure: bool = True


@dataclass(frozen=True)
class Layout:
    names: dict[int, str]
    """Each column's name, by its place in a row."""
    header: list[str] | None
    first_row: int
    has_rows: bool

    def rows(self, grid: Grid, tally: Tally, tidy: Callable[[Any], Any] | None = None) -> Iterator[Row]:
        width = max(self.names, default=-1) + 1
        names = list(self.names.values())
        for _, cells in islice(grid, self.first_row, None):
            if _is_empty(cells):
                tally.empty += 1
            elif not _repeats(self.header, cells):
                values = list(map(tidy, cells)) if tidy else cells
                if not len(values) == len(names) == width:
                    values = [values[place] if place < len(values) else None for place in self.names]
                yield dict(zip(names, values))  # noqa: B905 - the lengths are equal, and `strict` would slow every row


def find_top(rows: Sequence[Sequence[Any]], header: bool | None = None) -> Top:
    """The header is the row most like one, among those that have nothing but a title above them."""
    if header is False:
        return Top(0, has_header=False)
    texts = [[_bare(cell)[:200] for cell in row] for row in rows[:TOP_ROWS]]
    filled = [sum(map(bool, row)) for row in texts]
    first = next((index for index, count in enumerate(filled) if count), 0)
    best, best_rank = Top(first, has_header=bool(header)), (-1, 0)
    widest_above, width = 0, max(filled, default=0)
    for index, row in enumerate(texts[first : first + MOST_TITLE_ROWS], first):
        is_widest = filled[index] > widest_above
        after_gap = index > first and filled[index] and not filled[index - 1]
        is_detail = index > first and widest_above <= 1 and _is_detail(row, texts[index + 1 : index + 2])
        heads_one_column = filled[index] == width == 1 and index <= first + 2
        if is_widest or after_gap or heads_one_column:
            names, votes = _header_evidence(row, texts[index + 1 :])
            below_title = is_widest and widest_above <= 1 and not is_detail
            has_names = names > 1 or (names and heads_one_column)
            is_header = has_names or (is_widest and (names or votes > 0)) or (below_title and votes == 0)
            # Above several columns, a lone word such as `Review` is a title and not a name.
            rank = (names if filled[index] > 1 or heads_one_column else 0, filled[index])
            if is_header and rank > best_rank:
                best, best_rank = Top(index, True, names, is_sure=names > 0 or votes > 1), rank
            elif below_title and after_gap and not best.usual_names:
                return Top(index, has_header=bool(header))
        is_comment = bool(row) and row[0].startswith("#")
        widest_above = max(widest_above, 1 if is_comment or is_detail else filled[index])
    return best


def find_layout(source: Source, grid: Callable[[], Grid]) -> Layout:
    """Check every row against the top of the table, and say what was assumed."""
    start = [cells for _, cells in islice(grid(), TOP_ROWS)]
    top = find_top(start, source.options.header)
    first_row = top.title_rows + top.has_header
    header = [spelled(cell).strip() for cell in start[top.title_rows]] if top.has_header and start else None
    lengths = Counter(len(cells) for cells in start[first_row:] if not _is_empty(cells))
    width = len(header) if header else max(lengths, key=lengths.__getitem__, default=0)
    if source.options.header is False:
        width = max(lengths, default=0)
    used = _check_rows(source, islice(grid(), first_row, None), header, width)
    places = [place for place in range(width) if place in used or (header and header[place])]
    names = _unique([(header and header[place]) or unnamed(index) for index, place in enumerate(places)], source)

    if title := [spelled(cell) for row in start[: top.title_rows] for cell in row if spelled(cell).strip()]:
        source.note(f"skipped the title above the table: {' '.join(title)[:80]!r}.")
    if source.options.header is None and used:
        if not header:
            source.note("the first row looks like data, so columns go by position. If it names them, give --header.")
        elif not top.is_sure:
            source.note(f"took the first row for column names: {listing(names, 4)}. If it is data, give --no-header.")
    below = [[spelled(cell).strip() for cell in row] for row in start[first_row:]]
    if header and len(below) > 3 and "" in below[0] and _header_evidence(below[0], below[1:])[1] > 1:
        source.note("the row below the header looks like one of units. It is read as data; delete it if it is not.")
    if header and len(places) == 1 and sum(map(is_usual_name, re.split("[,;\t]", names[0]))) > 1:
        source.note("each row is one cell that holds several columns. Split it with Text to Columns in a spreadsheet.")
    source.findings.header = top.has_header
    return Layout(dict(zip(places, names, strict=True)), header, first_row, has_rows=bool(used))


def _is_detail(row: list[str], next_rows: list[list[str]]) -> bool:
    """Whether a row belongs to a title, as `Exported:, 2024-03-01` does. A gap follows it, or a wider row."""
    stands_apart = any(not 0 < sum(map(bool, other)) <= sum(map(bool, row)) for other in next_rows)
    return stands_apart and any(map(_DETAIL.search, row))


def _header_evidence(row: list[str], below: list[list[str]]) -> tuple[int, int]:
    """How many cells are usual column names, and by how many columns the row differs from data (or is like it)."""
    names = votes = 0
    counted = [cell for cell in row if cell] == [str(place) for place in range(len(row) - (not row[0]))]  # by pandas
    for place, cell in enumerate(row):
        column = [other[place] for other in below if place < len(other) and other[place] and other != row]
        if not cell:
            continue
        if counted:
            votes += bool(column) and not any(map(_is_number, column))
        elif cell in column or _is_number(cell):
            votes -= 2 if cell in column else 1
        elif is_usual_name(cell):
            names += 1
        elif _are_numbers(column) or (_are_codes(column) and not _DIGITS.search(cell)):
            votes += 2
        elif _PROSE.search(cell):
            votes -= 1
        elif column and cell.isascii() and cell.isidentifier() and median(map(len, column)) > 2 * len(cell):
            votes += 1
    return (names if 2 * names + votes >= 0 else 0), (votes or -counted)


def _check_rows(source: Source, grid: Grid, header: list[str] | None, width: int) -> set[int]:
    """Refuse rows with too many cells, point out other odd ones, and return the places that ever hold a value."""
    unused = set(range(width))
    needed = max((place + 1 for place, name in enumerate(header or []) if name), default=0) or width
    short = repeats = first_short = 0
    last: tuple[int, Sequence[Any]] = (0, [""])
    for line, cells in grid:
        if _is_empty(cells):
            continue
        if _repeats(header, cells):
            repeats += 1
            continue
        if len(cells) > width and not _is_empty(cells[width:]):
            raise TuneforkError(
                f"{source.name}, line {line:,} has {len(cells)} cells, but the table has {width} columns",
                f"The cells are {listing((spelled(cell)[:30] for cell in cells), most=6)}.",
                "Put double quotes around a cell that holds the separator. If the separator is another, give "
                "--separator; if each line is one text, give --format text.",
            )
        if len(cells) < needed:
            short, first_short = short + 1, first_short or line
        if unused:
            unused -= {place for place, cell in enumerate(cells) if not _is_empty([cell])}
        last = line, cells
    if short:
        source.note(
            f"rows with too few cells: {short:,}, the first on line {first_short:,}. The missing ones are left empty."
        )
    if repeats:
        source.note(f"rows skipped because they repeat the header: {repeats:,}.")
    if spelled(last[1][0]).strip().casefold() in _TOTALS and len(last[1]) > 1:
        source.note(f"line {last[0]:,} looks like a row of totals. It is read as data; delete it if it is not.")
    return set(range(width)) - unused


def _unique(names: list[str], source: Source) -> list[str]:
    unique: dict[str, None] = {}
    taken = set(names)
    for name in names:
        new, copy = name, 1
        while new in unique or (copy > 1 and new in taken):
            copy += 1
            new = f"{name}_{copy}"
        if new != name:
            source.note(f"another column is also named {name!r}, and is read as {new!r}.")
        unique[new] = None
    return list(unique)


def _is_empty(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - runs for every row, and a generator would take three times as long
        if not isinstance(cell, str) or cell.strip() not in ("", END_OF_FILE):
            return False
    return True


def _bare(cell: Any) -> str:
    return spelled(cell).lstrip('\ufeff"').rstrip('"').strip()


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", ".")))


def _are_numbers(column: list[str]) -> bool:
    return bool(column) and sum(map(_is_number, column)) >= 0.8 * len(column)


def _are_codes(column: list[str]) -> bool:
    """Whether the cells are single words that differ only in their digits, such as dates or ticket numbers."""
    shapes = {_DIGITS.sub("0", cell) for cell in column}
    return len(set(column)) > 3 and len(shapes) == 1 and " " not in shapes.pop()


def _repeats(header: list[str] | None, cells: Sequence[Any]) -> bool:
    """Whether a row repeats the header, as happens in files that were joined end to end."""
    if header is None or len(header) < 2 or len(cells) != len(header) or cells[1] != header[1]:
        return False
    return [*map(_bare, cells)] == header
