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
from tunefork.data.contents import Contents
from tunefork.data.odd_rows import OddRows
from tunefork.data.opened import KeepingBlanks
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import Tally
from tunefork.data.values import NUMBER, spelled
from tunefork.runtime.errors import TuneforkError, listing

Grid: TypeAlias = Iterable[tuple[int, Sequence[Any]]]
"""Rows of cells, each with the line number that the user sees."""

TOP_ROWS = 200
MOST_TITLE_ROWS = 20
_LEAST_TO_COMPARE = 4
_PROSE = re.compile(r"[.!?]$|[，。！？]|(\S+\s+){4}\S|.{50}|[\u3040-\u9fff]{7}|^\[.*\]$")
_DETAIL = re.compile(r"[:：]|\d{4}[-/.年]\d|\d[-/.]\d{4}")
_DIGITS = re.compile(r"\d+")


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
    left_out: frozenset[int] = frozenset()
    """The lines of units, totals and footnotes."""

    def rows(self, grid: Grid, tally: Tally, tidy: Callable[[Any], Any] | None = None) -> Iterator[Row]:
        width = max(self.names, default=-1) + 1
        names = list(self.names.values())
        for line, cells in islice(grid, self.first_row, None):
            # A line of CSV without any cell is no row, to pandas and to Python's own reader.
            if _is_empty(cells) and not (isinstance(tally, KeepingBlanks) and cells and cells != [END_OF_FILE]):
                tally.empty += 1
            elif line not in self.left_out and not _repeats(self.header, cells):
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
    widest_above, width, data_above = 0, max(filled, default=0), False
    for index, row in enumerate(texts[first : first + MOST_TITLE_ROWS], first):
        is_widest = filled[index] > widest_above
        after_gap = index > first and filled[index] and not filled[index - 1]
        is_detail = index > first and widest_above <= 1 and _is_detail(row, texts[index + 1 : index + 2])
        heads_one_column = filled[index] == width == 1 and index <= first + 2
        if is_widest or after_gap or heads_one_column:
            names, votes = _header_evidence(row, texts[index + 1 :])
            below_title = is_widest and widest_above <= 1 and not is_detail
            has_names = names > 1 or (names and heads_one_column)
            is_likely = (is_widest and (names or votes > 0)) or (below_title and votes == 0)
            is_header = has_names or (is_likely and not data_above)
            # Above several columns, a lone word such as `Review` is a title and not a name.
            rank = (names if filled[index] > 1 or heads_one_column else 0, filled[index])
            if is_header and rank > best_rank:
                best, best_rank = Top(index, True, names, is_sure=names > 0 or votes > 1), rank
            elif below_title and after_gap and not (best.usual_names or data_above):
                return Top(index, has_header=bool(header))
        is_comment = bool(row) and row[0].startswith("#")
        data_above = data_above or (is_comment and not best.has_header and _is_hashtag_row(row, texts[index + 1 :]))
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
    below = [[spelled(cell).strip() for cell in row] for row in start[first_row:] if not _is_empty(row)]
    used, odd = _check_rows(source, islice(grid(), first_row, None), header, width)
    left_out = odd.left_out(source, below, width, bool(header), lambda: islice(grid(), first_row, None))
    places = [place for place in range(width) if place in used or (header and header[place])]
    names = unique_names([(header and header[place]) or unnamed(index) for index, place in enumerate(places)], source)

    if title := [spelled(cell) for row in start[: top.title_rows] for cell in row if spelled(cell).strip()]:
        source.note(f"skipped the title above the table: {' '.join(title)[:80]!r}.")
    if source.options.header is None and used:
        if len(rest := below[not header :]) >= _LEAST_TO_COMPARE and not (header and top.is_sure):
            _check_first_row(source, top, header or below[0], rest)
        if not header:
            source.note("the first row looks like data, so columns go by position. If it names them, give --header.")
        elif not top.is_sure:
            source.note(f"took the first row for column names: {listing(names, 4)}. If it is data, give --no-header.")
    if header and len(places) == 1 and sum(map(is_usual_name, re.split("[,;\t]", names[0]))) > 1:
        raise TuneforkError(
            f"each row of {source.name} is one cell that holds several columns: {names[0][:60]!r}",
            "Split it with Text to Columns in a spreadsheet. To read each cell whole, give --no-header.",
        )
    source.findings.header = top.has_header
    return Layout(dict(zip(places, names, strict=True)), header, first_row, bool(used), left_out)


def _is_hashtag_row(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row that begins with `#` is shaped like those below, and has a tag, a number or one of their values."""
    alike = [other for other in below if len(other) == len(row)]
    shares_a_value = any(cell and cell == other[place] for other in alike for place, cell in enumerate(row))
    return any(row[1:]) and 2 * len(alike) >= len(below) and (row[0][1:2].isalnum() or shares_a_value)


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
        elif _are_numbers(column) or _are_few_labels(column) or (_are_codes(column) and not _DIGITS.search(cell)):
            votes += 2
        elif _PROSE.search(cell):
            votes -= 1
        elif column and cell.isascii() and cell.isidentifier() and median(map(len, column)) > 2 * len(cell):
            votes += 1
    return (names if 2 * names + votes >= 0 else 0), (votes or -counted)


def _check_first_row(source: Source, top: Top, first: list[str], below: list[list[str]]) -> None:
    """Refuse a header that looks just like the rows below it, and a first row of data with a label of its own."""
    cells = [(cell, Contents.of(row[place] for row in below if place < len(row))) for place, cell in enumerate(first)]
    cells = [(cell, held) for cell, held in cells if cell and held.values]
    if top.has_header:
        is_doubtful = bool(cells) and all(_is_like_a_value(cell, held) for cell, held in cells)
    else:
        is_doubtful = not any(cell in held.texts or _is_number(cell) for cell, held in cells) and any(
            held.are_categories and min(Counter(held.texts).values()) > 2 for _, held in cells
        )
    if is_doubtful:
        raise TuneforkError(
            f"cannot tell whether the first row of {source.name} names the columns: {listing(first, 4)}",
            "If it does, give --header. If it is data, give --no-header.",
        )


def _is_like_a_value(cell: str, held: Contents) -> bool:
    words = Contents([cell]).words
    is_as_long = 2 * len(cell) > median(map(len, held.texts)) and 2 * words > held.words
    return held.are_words and not held.repeat and is_as_long and words >= 2 and not re.search(r"_|\d$", cell)


def _check_rows(source: Source, grid: Grid, header: list[str] | None, width: int) -> tuple[set[int], OddRows]:
    """Refuse rows with too many cells. Return the places that ever hold a value, and the rows that may be no data."""
    unused = set(range(width))
    needed = max((place + 1 for place, name in enumerate(header or []) if name), default=0) or width
    odd, repeats, after_gap = OddRows(needed), 0, False
    for line, cells in grid:
        if _is_empty(cells):
            after_gap = True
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
        if unused:
            unused -= {place for place, cell in enumerate(cells) if not _is_empty([cell])}
        odd.see(line, cells, after_gap)
        after_gap = False
    if repeats:
        source.note(f"rows skipped because they repeat the header: {repeats:,}.")
    return set(range(width)) - unused, odd


def unique_names(names: list[str], source: Source) -> list[str]:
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


def _are_few_labels(column: list[str]) -> bool:
    """Whether a few values each stand in so many rows that one more, seen once, would be no label."""
    return 1 < len(counts := Counter(column)) <= 5 and min(counts.values()) >= 8


def _are_codes(column: list[str]) -> bool:
    """Whether the cells are single words that differ only in their digits, such as dates or ticket numbers."""
    shapes = {_DIGITS.sub("0", cell) for cell in column}
    return len(set(column)) > 3 and len(shapes) == 1 and " " not in shapes.pop()


def _repeats(header: list[str] | None, cells: Sequence[Any]) -> bool:
    """Whether a row repeats the header, as happens in files that were joined end to end."""
    if header is None or len(header) < 2 or len(cells) != len(header) or cells[1] != header[1]:
        return False
    return [*map(_bare, cells)] == header
