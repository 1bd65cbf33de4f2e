"""Cutting delimited text into cells, and settling what its double quotes mean."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, TextIO

from tunefork.data.layout import TOP_ROWS, Layout, find_layout
from tunefork.data.limits import LONGEST_ROW, RowTooLongError, meter_of
from tunefork.data.source import Source
from tunefork.runtime.errors import TuneforkError

EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_CODE_FENCE = re.compile(r"```\w*\s*")
_LINE = re.compile(r"[^\r\n]+")
_LINE_END = re.compile(r"\r\n?|\n")
_LONG_CELL = 1 << 20
_WHOLE = re.compile(r"-?\d{1,18}")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: str = "doubled"
    spaced: bool = False
    may_have_preamble: bool = True

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))  # the file's meter refuses first
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quotes == "plain" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quotes == "backslashed" else None,
            skipinitialspace=self.spaced,
            strict=strict,
        )


class _QuoteError(TuneforkError):
    pass


def grid(source: Source, dialect: Dialect, suspects: set[int] | None = None) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, after the number of its first line. Rows that may be several are added to `suspects`."""
    preamble = dialect.may_have_preamble and bool(source.sample) and is_preamble(source.sample[0])
    fenced = preamble and source.sample[0].startswith("`")
    with source.open_text() as file:
        reader, begin_row = dialect.reader(islice(_lines(file), preamble, None), strict=True), meter_of(file).begin_row
        line = 1 + preamble
        try:
            for cells in reader:
                following = reader.line_num + 1 + preamble
                if following > line + 1 and suspects is not None and _swallowed_cells(cells, dialect):
                    suspects.add(line)
                if not (fenced and cells == ["```"]):
                    yield line, cells
                begin_row(line := following)
        except csv.Error as error:
            raise _QuoteError(
                f"{source.name}, line {line:,}: a quoted cell does not end where it should ({error})",
                'A quote inside a cell is written twice, as in "say ""no""". Or the file was cut short.',
                "If each line is one text, give --format text.",
            ) from error


def _lines(file: TextIO) -> Iterator[str]:
    """The lines of a file. Those of a long cell wait for its closing quote, since `csv` takes 4 bytes a character."""
    meter = meter_of(file)
    for line in file:
        yield line
        if meter.used > _LONG_CELL:  # the same row goes on, so a quote is open
            blocks = []
            while block := "".join(file.readlines(_LONG_CELL // 16)):
                blocks.append(block)
                if '"' in block.replace('""', ""):
                    break
            for block in blocks:
                yield from io.StringIO(block, newline="")


def is_preamble(line: str) -> bool:
    return bool(EXCEL_HINT.fullmatch(line) or _CODE_FENCE.fullmatch(line))


def settle_quotes(source: Source, dialect: Dialect) -> tuple[Dialect, Layout]:
    """Find how a file writes its quotes: doubled, as in Excel; after a backslash, as from Spark; or as plain text."""
    plain, suspects, where = replace(dialect, quotes="plain"), set[int](), ""
    try:
        joined = _first_joined_with_tabs(source, dialect)
        if not (joined and _is_even(source, plain)):
            layout = find_layout(source, partial(grid, source, dialect, suspects))
            _check_for_stray_quotes(source, dialect, suspects)
            return dialect, layout
        where = f" Otherwise {joined} would be one row."
    except RowTooLongError:
        raise
    except TuneforkError as error:
        backslashed = replace(dialect, quotes="backslashed")
        if any('\\"' in line for _, lines in source.line_blocks() for line in lines) and _is_even(source, backslashed):
            source.note("a backslash is read as an escape, since the file puts one before its quotes.")
            return backslashed, find_layout(source, partial(grid, source, backslashed))
        quotes_all = all(line.startswith('"') for line in source.sample[:2])
        if not isinstance(error, _QuoteError) or quotes_all or not _is_even(source, plain):
            raise
    source.note(f"its double quotes are read as part of the text, since they do not enclose cells.{where}")
    return plain, find_layout(source, partial(grid, source, plain))


def _first_joined_with_tabs(source: Source, dialect: Dialect) -> str | None:
    """The lines of the first TSV cell that holds both tabs and line breaks, as when stray quotes join rows."""
    for line, cells in grid(source, dialect) if dialect.separator == "\t" else ():
        if any("\t" in cell and ("\n" in cell or "\r" in cell) for cell in cells):
            return _lines_of(line, cells)
    return None


def _check_for_stray_quotes(source: Source, dialect: Dialect, suspects: set[int]) -> None:
    """Refuse a quoted cell whose lines hold labels or ids, or are all rows in a file that has no other quotes."""
    if not suspects:
        return
    others = list(islice((cells for line, cells in grid(source, dialect) if line not in suspects), TOP_ROWS))
    values = {(place, cell) for cells in others for place, cell in enumerate(cells)}
    uses_quotes = any(mark in cell for _, cell in values for mark in (dialect.separator, '"', "\n"))
    for line, cells in grid(source, dialect):
        if line not in suspects:
            continue
        separators = [text.count(dialect.separator) for text in _LINE.findall(dialect.separator.join(cells))]
        are_even = len(separators) > 2 and set(separators) == {len(cells) - 1}
        if (are_even and not uses_quotes) or _fit(_swallowed_cells(cells, dialect), cells, values):
            problem = f"{_lines_of(line, cells)} each look like a row, but double quotes join them into one"
            if source.options.format:
                source.note(f"{problem}.")
                return
            format = "tsv" if dialect.separator == "\t" else "csv"
            raise TuneforkError(
                f"{source.name}: {problem}",
                'If the quotes are part of the text, enclose each such cell and write them twice, as in "27"" wide".',
                f"If the lines are one row, give --format {format}.",
            )


def _swallowed_cells(cells: Sequence[str], dialect: Dialect) -> list[tuple[int, str]]:
    """The cells of other columns that a cell of several lines would hold if its quotes were stray, with their places.

    There are none if a line has too few separators, or if they are those of prose: before a space or a line's end.
    """
    place = next((place for place, cell in enumerate(cells) if "\n" in cell or "\r" in cell), 0)
    after, swallowed = len(cells) - place - 1, list[tuple[int, str]]()
    for above, below in pairwise(line[0] for line in _LINE.finditer(cells[place])):
        end, start = above.rsplit(dialect.separator, after)[1:], below.split(dialect.separator, place)[:-1]
        like_prose = not dialect.spaced and any(cell[:1] == " " for cell in end + start)
        if len(end + start) < len(cells) - 1 or like_prose or not any(end + start):
            return []
        swallowed += [*enumerate(end, place + 1), *enumerate(start)]
    return [(place, cell.strip() if dialect.spaced else cell) for place, cell in swallowed if cell]


def _fit(swallowed: list[tuple[int, str]], row: Sequence[str], values: set[tuple[int, str]]) -> bool:
    """Whether swallowed cells fit their columns: a word is among the `values`, or the numbers are labels or ids.

    One number that fits is not enough, since texts have prices and numbered lists.
    """
    numbers = defaultdict[int, list[str]](list)
    for place, cell in swallowed:
        if _WHOLE.fullmatch(cell):
            numbers[place].append(cell)
        elif (place, cell) in values:
            return True
    for place, cells in numbers.items():
        if (place, row[place]) in values:  # the column's values repeat
            if all((place, cell) in values for cell in cells):
                return True
        elif _WHOLE.fullmatch(row[place]) and all(abs(int(cell) - int(row[place])) <= len(cells) for cell in cells):
            return True
    return False


def _lines_of(line: int, cells: Sequence[str]) -> str:
    return f"lines {line:,} to {line + sum(len(_LINE_END.findall(cell)) for cell in cells):,}"


def _is_even(source: Source, dialect: Dialect) -> bool:
    try:
        return len({len(cells) for _, cells in grid(source, dialect) if cells}) == 1
    except _QuoteError:
        return False
