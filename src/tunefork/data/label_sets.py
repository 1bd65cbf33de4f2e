"""Cells that hold several labels or none: lists, lists that were saved as text, and text with a separator."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tunefork.data.cell_lists import items_of
from tunefork.data.opened import cells_of
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, as_json, label_key, label_name, spelled, text_of, unboxed
from tunefork.runtime.errors import TuneforkError, listing

NO_SEPARATOR = "none"  # as --label-separator: each cell is one label, whatever it holds
_LISTING, _JOINING = ",;|，；、\n", "/+&#"  # the second also stand in names, such as Sci/Tech
_WIDE = str.maketrans("，；｜／", ",;|/")  # as in Chinese
_MARKS = {"0": False, "false": False, "1": True, "true": True}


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
    marks: int = 0  # if not 0, a cell has so many: 1 in the place of each of its labels, and 0 in the others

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
        if separator is None and _are_ranges(cell for _, cell in cells.values()):
            return None
        found, place = (
            cls(separator and separator.replace("\\n", "\n").replace("\\t", "\t")),
            f"{column!r} of {table.name}",
        )
        keys = {number: [*filter(None, map(label_key, found._parts(cell)))] for number, cell in cells.values()}
        texts = {text: number for number, cell in cells.values() if (text := text_of(cell).strip())}
        are_lists = [items_of(cell) is not None for _, cell in cells.values() if spelled(cell).strip()]
        if any(len(some) > 1 for some in keys.values()) or (are_lists and all(are_lists) and not all(keys.values())):
            return replace(found, marks=_marks_a_cell(keys, place))
        if separator and texts and known is None:
            longest = max(texts, key=len)
            raise TuneforkError(
                f"--label-separator {separator!r} splits no cell of {column!r} into several labels",
                f"The longest is {longest[:80]!r} ({table.name}, row {texts[longest]}).",
                "Give what stands between the labels of a cell, or leave it out if each row has one.",
            )
        _refuse_combinations(texts, known or (), place)
        return None

    def __call__(self, cell: Any) -> LabelSet:
        parts = self._parts(cell)
        return LabelSet.of((n for n, mark in enumerate(parts) if _MARKS.get(label_key(mark))) if self.marks else parts)

    def _parts(self, cell: Any) -> list[Any]:
        items = [cell] if (listed := items_of(cell)) is None else listed
        if not self.separator:
            return items
        mark = (self.separator.strip() or self.separator).translate(_WIDE)
        between = "|".join(re.escape(one) for one in {mark, mark.translate({v: k for k, v in _WIDE.items()})})
        return [part for item in items for part in (re.split(between, item) if isinstance(item, str) else [item])]


def has_lists(table: Table, column: str) -> bool:
    return any(len(items) > 1 for (cell,) in cells_of(table, [column]) if (items := items_of(cell)) is not None)


def _are_ranges(cells: Iterable[Any]) -> bool:
    """Whether the lists are all text such as `[0, 18]`, and each range ends where or before the next begins."""
    ends = [items if isinstance(cell, str) else [] for cell in cells if (items := items_of(cell)) is not None]
    if not all(len(items) == 2 and all(NUMBER.fullmatch(str(end)) for end in items) for items in ends):
        return False
    numbers = [number for items in sorted([*map(float, items)] for items in ends) for number in items]
    return len(ends) > 1 and numbers == sorted(numbers) and not set(numbers) <= {0, 1}


def _marks_a_cell(keys: Mapping[int, list[str]], place: str) -> int:
    """How many marks each cell has, or 0 if the cells name labels. `keys` are the items of each, by its first row."""
    filled = {number: some for number, some in keys.items() if some}
    if not filled or not all(key in _MARKS for some in filled.values() for key in some):
        return 0
    (width, _), *others = Counter(map(len, filled.values())).most_common()
    if others and all(len(set(some)) == len(some) for some in filled.values()):  # such as [0], [1] and [0, 1]
        return 0
    if odd := next((number for number, some in filled.items() if len(some) != width), None):
        problem = f"a cell has {len(filled[odd])} marks of 0 or 1, and others have {width} ({place}, row {odd})"
        raise TuneforkError(problem, "Give each row one mark for each label.")
    return width if width > 1 else 0


def _refuse_combinations(rows: Mapping[str, int], known: Collection[str], place: str) -> None:
    """`rows` has each text of a column, with its first row."""
    alone = {*map(label_key, rows), *known}
    for separator in f"{_LISTING}{_JOINING} ":
        cells = {label_key(text): text for text in rows if separator in text and label_key(text) not in known}
        combined = {text: parts for text in cells.values() if len(parts := SetCells(separator)(text).names) > 1}
        uses, labels = Counter(part for parts in combined.values() for part in parts), alone
        # `Yes, fully` and `No, partly` recur in their parts too, but none stands alone, and their form never varies.
        sets = {frozenset(parts) for parts in combined.values()}
        if separator in _LISTING and (alone & uses.keys() or len(sets) < len(combined) or len(set(map(len, sets))) > 1):
            labels = alone | {part for part, count in uses.items() if count > 1}
        plain = [text for text, parts in combined.items() if parts.keys() <= labels]
        if len(plain) > (separator == " "):  # one `card payment` may stand beside `card` and `payment`
            raise TuneforkError(
                f"{plain[0][:80]!r} ({place}, row {rows[plain[0]]}) is a combination of the labels "
                + listing(combined[plain[0]].values()),
                f"If a row can have several labels, add --label-separator {as_json(separator)}.",
                f"If each cell is one label, add --label-separator {NO_SEPARATOR}.",
            )
