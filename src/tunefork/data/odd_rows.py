"""Rows of a spreadsheet that are no data: units below the header, totals and footnotes, and rows that are broken."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tunefork.data.columns import is_usual_name
from tunefork.data.contents import Contents
from tunefork.data.source import Source
from tunefork.data.values import NUMBER, spelled
from tunefork.runtime.errors import TuneforkError, counted, listing

_AMOUNT = re.compile(r"[共$¥€£]?\s*(?P<number>[-+]?\d[\d,.]*)\s*(%|[条个行元]|rows|items)?")
_TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|[合总總小共]\s*[计計]|总数|总和|汇总|共(?=\s*\d))"
    rf"\s*[:：]?\s*([(（]?{_AMOUNT.pattern}[)）]?)?",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[(\[（].{1,20}[)\]）]")
_FOOTNOTE = re.compile(
    r"[#*(（]|(notes?|source|注|备注|说明|(数据)?来源|制表人?)\s*[:：]|(exported|generated)\b|导出", re.IGNORECASE
)
_MOST_KEPT = 1000
_LEAST_TO_COMPARE = 3


class _Total(NamedTuple):
    cells: list[str]
    counts: tuple[int, int]
    """The rows above it: all of them, and those since the total before it."""


@dataclass
class OddRows:
    """Sees every row below the header, and keeps those that may be no data, by their lines."""

    needed: int
    """The cells of a whole row."""
    first: int = 0
    last: int = 0
    last_cells: Sequence[Any] = ("",)
    last_stands_apart: bool = False
    totals: dict[int, _Total] = field(default_factory=dict)
    short: dict[int, list[str]] = field(default_factory=dict)
    short_count: int = 0
    rows: int = 0
    rows_at_total: int = 0

    def see(self, line: int, cells: Sequence[Any], after_gap: bool) -> None:
        if len(cells) < self.needed:
            self.short_count += 1
            if len(self.short) < _MOST_KEPT:
                self.short[line] = _texts(cells)
        if _names_a_total(cells) and len(self.totals) < _MOST_KEPT:
            self.totals[line] = _Total(_texts(cells), (self.rows, self.rows - self.rows_at_total))
            self.rows_at_total = self.rows
        else:
            self.rows += 1
        self.first = self.first or line
        self.last, self.last_cells, self.last_stands_apart = line, cells, after_gap

    def left_out(
        self,
        source: Source,
        start: list[list[str]],
        width: int,
        has_header: bool,
        grid: Callable[[], Iterable[tuple[int, Sequence[Any]]]],
    ) -> frozenset[int]:
        """The lines that are no data, judged by the rows at the `start`. Refuses a row that is broken."""
        body, lines = _Body.of(start[len(start) > _LEAST_TO_COMPARE :], width), set()
        if has_header and len(start) > _LEAST_TO_COMPARE and body.is_second_header(start[0]):
            source.note(f"left out line {self.first:,}, which holds units or further names of the columns.")
            lines.add(self.first)
        cells = _texts(self.last_cells)
        is_footnote = width > 1 and not any(cells[1:]) and _FOOTNOTE.match(cells[0])
        if is_footnote and (self.last_stands_apart or body.misfits(cells)):
            source.note(f"left out the footnote on line {self.last:,}: {cells[0][:80]!r}.")
            lines.add(self.last)
        totals = [line for line, total in self.totals.items() if body.is_total(total)]
        if self.last in self.totals and self.last not in totals:
            above = (row for line, row in grid() if line not in self.totals and line not in lines)
            totals += [self.last] * body.is_summed_up(cells, above)
        if totals:
            source.note(f"left out {counted(len(totals), 'row')} of totals, the first on line {totals[0]:,}.")
        lines.update(totals)
        source.findings.has_odd_rows |= bool(lines)
        self._check_short_rows(source, body, lines)
        return frozenset(lines)

    def _check_short_rows(self, source: Source, body: "_Body", left_out: set[int]) -> None:
        short = {line: cells for line, cells in self.short.items() if line not in left_out}
        for line, cells in short.items():
            if body.misfits(cells):
                raise TuneforkError(
                    f"{source.name}, line {line:,} lacks cells, and those that it has do not fit the columns",
                    f"It holds {listing((cell[:30] for cell in cells), most=6)}.",
                    "Add the cells that it lacks. If it continues the line above, put double quotes around that text.",
                )
        if short:
            count = self.short_count - (len(self.short) - len(short))
            source.note(f"rows with too few cells: {count:,}, the first on line {min(short):,}. The rest stay empty.")


@dataclass(frozen=True)
class _Body:
    """The first rows below the header, with which an odd row is compared."""

    columns: list[Contents]
    rows: int

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]], width: int) -> "_Body":
        rows = [row for row in rows if not _names_a_total(row)]
        return cls([Contents.of(row[place] for row in rows if place < len(row)) for place in range(width)], len(rows))

    def is_second_header(self, cells: list[str]) -> bool:
        """Whether a row holds units, or the names of the columns in another language."""
        filled = [(cell, held) for cell, held in zip(cells, self.columns, strict=False) if cell]
        if len(filled) > 1 and all(is_usual_name(cell) and cell not in held.texts for cell, held in filled):
            return True
        over_numbers = [held.are_numbers and not _AMOUNT.fullmatch(cell) for cell, held in filled]
        units = all(over or _UNIT.fullmatch(cell) for over, (cell, _) in zip(over_numbers, filled, strict=True))
        return units and any(over_numbers) and len(self.columns) > 1

    def is_total(self, total: _Total) -> bool:
        """Whether a row that begins with a word such as `Total` is one of totals. A word list may have that word."""
        start, rest = self._beside_the_word(total.cells)
        if rest is None:
            return False
        named = _TOTAL.fullmatch(total.cells[start])
        if self.columns[start].are_numbers or (named and named["number"] and _amount(named["number"]) in total.counts):
            return True
        return any(
            (_amount(cell) in total.counts and not held.are_numbers) if cell else len(held.values) >= self.rows - 1
            for cell, held in ((cell, self.columns[place]) for place, cell in rest.items())
        )

    def is_summed_up(self, cells: list[str], above: Iterable[Sequence[Any]]) -> bool:
        """Whether the last row has the count, the sum or the mean of a column, or a number where words belong."""
        amounts = {place: cell for place, cell in (self._beside_the_word(cells)[1] or {}).items() if cell}
        if any(not self.columns[place].are_numbers for place in amounts):
            return True
        counts, sums = dict.fromkeys(amounts, 0), dict.fromkeys(amounts, 0.0)
        for row in above if amounts else ():
            for place in amounts:
                if place < len(row) and (number := _amount(spelled(row[place]).strip())) is not None:
                    counts[place], sums[place] = counts[place] + 1, sums[place] + number
        return any(
            math.isclose(_amount(cell) or 0, wanted, abs_tol=0.5 * 10 ** -len(cell.partition(".")[2]))
            for place, cell in amounts.items()
            for wanted in (counts[place], sums[place], *[sums[place] / max(1, counts[place])] * ("." in cell))
        )

    def misfits(self, cells: list[str]) -> bool:
        """Whether a short row has a sentence where the others have numbers, ids or labels."""
        return self.rows >= _LEAST_TO_COMPARE and any(
            _is_unlike(cell, held) for cell, held in zip(cells, self.columns, strict=False) if cell and held.values
        )

    def _beside_the_word(self, cells: list[str]) -> tuple[int, dict[int, str] | None]:
        """The word's place, and the other cells that no row of data has. They are None unless all are amounts."""
        padded = ["" if cell in ("-", "—", "/") else cell for cell in [*cells, *[""] * len(self.columns)]]
        start = next(place for place, cell in enumerate(padded) if cell)
        rest = {place: padded[place] for place, held in enumerate(self.columns) if place != start and held.values}
        if not self.rows or not all(not cell or _AMOUNT.fullmatch(cell) for cell in rest.values()):
            return start, None
        return start, {place: cell for place, cell in rest.items() if cell not in self.columns[place].texts}


def _names_a_total(cells: Sequence[Any]) -> bool:
    for cell in cells:
        if cell != "":
            return isinstance(cell, str) and len(cell) < 30 and bool(_TOTAL.fullmatch(cell.strip()))
    return False


def _is_unlike(cell: str, held: Contents) -> bool:
    """`held` has the cell itself too, if its row is among the first."""
    others = Contents([text for text in held.texts if text != cell[:200].strip()])
    if _AMOUNT.fullmatch(cell) or len(others.values) < len(held.values) - 1:
        return False
    is_longer = Contents([cell]).words > max(2, 2 * others.words)
    return others.are_numbers or (is_longer and (others.are_serial or others.are_categories))


def _amount(cell: str) -> float | None:
    match = _AMOUNT.fullmatch(cell)
    return float(number) if match and NUMBER.fullmatch(number := match["number"].replace(",", "")) else None


def _texts(cells: Sequence[Any]) -> list[str]:
    return [spelled(cell).strip() for cell in cells]
