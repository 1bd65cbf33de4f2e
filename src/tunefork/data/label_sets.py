"""Cells that hold several labels or none: lists, lists that were saved as text, and text with a separator."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tunefork.data.opened import cells_of
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, as_json, label_key, label_name, spelled, text_of, unboxed
from tunefork.runtime.errors import TuneforkError, listing

NO_SEPARATOR = "none"  # as --label-separator: each cell is one label, whatever it holds
_LISTING, _JOINING = ",;|，；、\n", "/+&#"  # the second also stand in names, such as Sci/Tech
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ITEM = re.compile(rf"""{_QUOTED}|{NUMBER.pattern}(?=[\s,\]}}])|[^\s,'"\[\]{{}}][^,\[\]{{}}:]*+""")
_LIST = re.compile(rf"[\[{{][\s,]*+(?>(?:{_ITEM.pattern})[\s,]*+)*+[\]}}]")  # as JSON, Python or NumPy writes one


class LabelSet(str):
    """The labels of one row. As text it is the list of their keys in order, so equal sets are equal."""

    names: dict[str, str]  # as the cell spells them, by key

    @classmethod
    def of(cls, items: Iterable[Any]) -> "LabelSet":
        names = {key: label_name(item) for item in items if (key := label_key(item))}
        labels = cls(as_json(sorted(names)))
        labels.names = names
        return labels


def members(label: str) -> list[str]:
    """The labels in a `LabelSet`, or else the one label."""
    return list(label.names) if isinstance(label, LabelSet) else [label]


@dataclass(frozen=True)
class SetCells:
    """How the cells of a column are read as sets of labels."""

    separator: str | None = None
    are_marks: bool = False  # a list has 1 in the place of each of its labels, and 0 in the others

    @classmethod
    def find(
        cls, table: Table, column: str, separator: str | None, known: Collection[str] | None = None
    ) -> "SetCells | None":
        """None if each row has one label. A separator must split a cell, and without one no cell may be a combination.

        Where a classifier's labels are `known`, a cell may be any of them, and a separator need not split any.
        """
        if separator == NO_SEPARATOR:
            return None
        if separator == "":
            raise TuneforkError("--label-separator is empty", 'Give what stands between labels, as in ",".')
        cells: dict[str, tuple[int, Any]] = {}  # each different one, with its first row
        for number, (cell,) in enumerate(cells_of(table, [column]), 1):
            cells.setdefault(spelled(unboxed(cell)), (number, cell))
        lists = [items for _, cell in cells.values() if (items := items_of(cell)) is not None]
        if separator is None and _are_ranges(cell for _, cell in cells.values()):
            return None
        if any(len(items) != 1 for items in lists):
            return cls(separator, _are_marks(lists))
        texts = {text: number for number, cell in cells.values() if (text := text_of(cell).strip())}
        if separator and any(len(cls(separator)(text).names) > 1 for text in texts):
            return cls(separator)
        if separator and texts and known is None:
            longest = max(texts, key=len)
            raise TuneforkError(
                f"--label-separator {separator!r} splits no cell of {column!r} into several labels",
                f"The longest is {longest[:80]!r} ({table.name}, row {texts[longest]}).",
                "Give what stands between the labels of a cell, or leave it out if each row has one.",
            )
        _refuse_combinations(texts, known or (), f"{column!r} of {table.name}")
        return None

    def __call__(self, cell: Any) -> LabelSet:
        if (items := items_of(cell)) is None:
            items = [cell]
        elif self.are_marks:
            return LabelSet.of(place for place, mark in enumerate(items) if label_key(mark) in ("1", "true"))
        return LabelSet.of(part for item in items for part in self._parts(item))

    def _parts(self, item: Any) -> list[Any]:
        if not (self.separator and isinstance(item, str)):
            return [item]
        wide = "".join(chr(ord(mark) + 0xFEE0) if mark in ",;|/" else mark for mark in self.separator)  # as in Chinese
        return item.replace(wide, self.separator).split(self.separator.strip() or self.separator)


def has_lists(table: Table, column: str) -> bool:
    return any(len(items) != 1 for (cell,) in cells_of(table, [column]) if (items := items_of(cell)) is not None)


def items_of(cell: Any) -> list[Any] | None:
    """What a cell lists, if it is a list. A dict lists the keys whose values are true."""
    cell = unboxed(cell)
    if isinstance(cell, list | tuple | set):
        return list(cell)
    if isinstance(cell, Mapping) and all(value in (0, 1, None) for value in cell.values()):
        return [key for key, value in cell.items() if value]
    if isinstance(cell, str) and _LIST.fullmatch(text := cell.strip()):
        return [_unquoted(found[0]) for found in _ITEM.finditer(text)]
    return None


def _unquoted(item: str) -> str:
    with suppress(SyntaxError, ValueError):
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16") if item[0] in "'\"" else item
    return item[1:-1]


def _are_ranges(cells: Iterable[Any]) -> bool:
    """Whether every cell is text such as `[0, 18]`, and each range ends where or before the next begins."""
    ends = [items_of(cell) if isinstance(cell, str) else None for cell in cells if text_of(cell).strip()]
    if not all(items and len(items) == 2 and all(map(NUMBER.fullmatch, items)) for items in ends):
        return False
    numbers = [number for items in sorted([*map(float, items or ())] for items in ends) for number in items]
    return len(ends) > 1 and numbers == sorted(numbers)


def _are_marks(lists: Collection[list[Any]]) -> bool:
    keys = [[label_key(item) for item in items] for items in lists]
    return len(set(map(len, keys))) == 1 and {key for some in keys for key in some} <= {"0", "1", "false", "true"}


def _refuse_combinations(rows: Mapping[str, int], known: Collection[str], place: str) -> None:
    """`rows` has each text of a column, with its first row. A part is a label if it is also alone or with others."""
    alone = {*map(label_key, rows), *known}
    for separator in _LISTING + _JOINING:
        cells = ((text, SetCells(separator)(text).names) for text in rows if separator in text)
        combined = {text: parts for text, parts in cells if len(parts) > 1 and label_key(text) not in known}
        uses = Counter(
            part for parts in {label_key(text): parts for text, parts in combined.items()}.values() for part in parts
        )
        labels = alone | {part for part, count in uses.items() if count > 1 and separator in _LISTING}
        if text := next((text for text, parts in combined.items() if parts.keys() <= labels), None):
            raise TuneforkError(
                f"{text[:80]!r} ({place}, row {rows[text]}) is a combination of the labels "
                + listing(combined[text].values()),
                f'If a row can have several labels, add --label-separator "{separator}".',
                f"If each cell is one label, add --label-separator {NO_SEPARATOR}.",
            )
