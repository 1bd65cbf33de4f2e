"""Rows of a spreadsheet that are no data: units below the header, totals and footnotes, and rows that are broken."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.data.columns import is_usual_name
from tunefork.data.contents import Contents
from tunefork.data.values import NUMBER, spelled

_TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|[合总總小共]\s*[计計]|总数|总和|汇总|共(?=\s*\d))"
    r"\s*[:：]?\s*(?P<count>[(（]?\d.{0,12})?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[共$¥€£]?\s*([-+]?\d[\d,.]*)\s*(%|[条个行元]|rows|items)?")
_UNIT = re.compile(r"[(\[（].{1,20}[)\]）]")
_FOOTNOTE = re.compile(
    r"[#*(（]|(notes?|source|注|备注|说明|(数据)?来源|制表人?)\s*[:：]|(exported|generated)\b|导出", re.I
)


@dataclass(frozen=True)
class Body:
    """The first rows below the header, with which an odd row is compared."""

    columns: list[Contents]
    rows: int

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]], width: int) -> "Body":
        whole = [row for row in rows if len(row) >= width and not names_a_total(row)]
        return cls([Contents.of(row[place] for row in whole) for place in range(width)], len(whole))

    def is_second_header(self, cells: list[str]) -> bool:
        """Whether a row holds units, or the names of the columns in another language."""
        filled = [(cell, held) for cell, held in zip(cells, self.columns, strict=False) if cell]
        if len(filled) > 1 and all(is_usual_name(cell) and cell not in held.texts for cell, held in filled):
            return True
        over_numbers = [held.are_numbers and not _AMOUNT.fullmatch(cell) for cell, held in filled]
        units = all(over or _UNIT.fullmatch(cell) for over, (cell, _) in zip(over_numbers, filled, strict=True))
        return self.rows > 2 and units and any(over_numbers) and len(self.columns) > 1

    def is_total(self, cells: list[str], above: Callable[[], Iterable[Sequence[Any]]]) -> bool:
        """Whether a row that `names_a_total` sums up the rows `above` it. A word list may have the word `total`."""
        start = next(place for place, cell in enumerate(cells) if cell)
        padded = [*cells, *[""] * len(self.columns)]
        rest = [(place, padded[place]) for place in range(len(self.columns)) if place != start]
        if not self.rows or not all(_AMOUNT.fullmatch(cell) or cell in ("", "-", "—", "/") for _, cell in rest):
            return False
        named = _TOTAL.fullmatch(cells[start])
        if start >= len(self.columns) or self.columns[start].are_numbers or (named and named["count"] and not rest):
            return True
        for place, cell in rest:
            held = self.columns[place]
            if cell in held.texts or not held.values:
                continue
            if (not held.are_numbers) if cell else len(held.values) == self.rows:
                return True
            if cell and _sums_up(cell, [spelled(row[place]) for row in above() if place < len(row)]):
                return True
        return False

    def misfit(self, cells: list[str]) -> bool:
        """Whether a short row has a sentence where the others have numbers, ids or labels."""
        return any(
            self.rows > 2
            and (held.are_serial or held.are_categories)
            and cell not in held.texts
            and _is_longer(cell, held)
            for cell, held in zip(cells, self.columns, strict=False)
            if cell and held.values
        )


def names_a_total(cells: Sequence[Any]) -> bool:
    for cell in cells:
        if cell != "":
            return isinstance(cell, str) and len(cell) < 30 and bool(_TOTAL.fullmatch(cell.strip()))
    return False


def is_footnote(cells: list[str]) -> bool:
    return not any(cells[1:]) and bool(_FOOTNOTE.match(cells[0]))


def _is_longer(cell: str, held: Contents) -> bool:
    return not _AMOUNT.fullmatch(cell) and (held.are_numbers or Contents([cell]).words > max(2, 2 * held.words))


def _sums_up(cell: str, column: list[str]) -> bool:
    """Whether a number is the count, the sum or the mean of a column."""
    match = _AMOUNT.fullmatch(cell)
    if not match or not NUMBER.fullmatch(amount := match[1].replace(",", "")):
        return False
    numbers = [float(other) for other in column if NUMBER.fullmatch(other.strip())]
    wanted = [len(column), sum(numbers), *[sum(numbers) / max(1, len(numbers))] * ("." in amount)]
    rounding = 0.5 * 10 ** -len(amount.partition(".")[2])
    return any(math.isclose(float(amount), one, abs_tol=rounding) for one in wanted)
