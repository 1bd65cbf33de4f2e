"""What a column holds, whatever it is called: sentences, a few categories, ids or numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from tunefork.data.cell_lists import items_of
from tunefork.data.opened import cells_of
from tunefork.data.table import HEAD_ROWS, Table
from tunefork.data.values import NUMBER, label_key, text_of
from tunefork.data.wording import UNSPACED

_SENTENCE = re.compile(rf"\w\W*\s\W*\w|[{UNSPACED}]{{3}}")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_SERIAL = re.compile(r"[0-9a-f-]{8,}|\d+")
_DATE = re.compile(
    r"\d{4}[-/.年]\d\d?[-/.月]\d.{0,24}|\d\d?[-/.]\d\d?[-/.]\d{4}.{0,16}|.{0,16}\d:\d\d:\d\d.{0,10}\d{4}"
)
_LONGEST_LABEL = 40
_FEW_VALUES = 12


@dataclass(frozen=True)
class Contents:
    values: list[Any]
    """The cells that are not empty, among the first rows."""

    @classmethod
    def of(cls, cells: Iterable[Any]) -> "Contents":
        return cls([cell for cell in cells if text_of(cell).strip()])

    @cached_property
    def texts(self) -> list[str]:
        return [text_of(value)[:200].strip() for value in self.values]

    @cached_property
    def keys(self) -> set[str]:
        return {label_key(value) if len(text := text_of(value)) <= 200 else text for value in self.values}

    @cached_property
    def words(self) -> float:
        """The median length. Two characters of Chinese count as a word."""
        sizes = (len(_UNSPACED.sub(" ", text).split()) + len(_UNSPACED.findall(text)) / 2 for text in self.texts)
        return median(sizes) if self.values else 0

    @cached_property
    def are_lists(self) -> bool:
        return any(isinstance(value, list | dict) and len(value) > 1 for value in self.values)

    @cached_property
    def are_label_lists(self) -> bool:
        """Whether they are short lists of words or numbers, with none twice in a list and most in several."""
        lists = [items for value in self.values if (items := items_of(value)) is not None]
        if 2 * len(lists) <= len(self.values) or not all(isinstance(i, str | int) for items in lists for i in items):
            return False
        items = [item for some in lists for item in some]
        are_sets = all(len(set(some)) == len(some) for some in lists)
        return are_sets and 0 < len(set(items)) <= len(items) / 2 <= _FEW_VALUES / 2 * len(lists)

    @cached_property
    def are_numbers(self) -> bool:
        return self._most(NUMBER.fullmatch(text) for text in self.texts)

    @cached_property
    def are_dates(self) -> bool:
        return self._most(_DATE.fullmatch(text) for text in self.texts)

    @cached_property
    def are_words(self) -> bool:
        items = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in self.values]
        worded = (any(map(str.isalpha, t)) and not NUMBER.fullmatch(t) and "\ufffd" not in t for t in self.texts)
        is_plain = all(isinstance(item, str | bytes | int | float) and not isinstance(item, bool) for item in items)
        return is_plain and self._most(worded) and not self.are_dates

    @cached_property
    def are_sentences(self) -> bool:
        """Whether most have two words or more."""
        return self.are_words and self._most(map(_SENTENCE.search, self.texts))

    @property
    def are_prose(self) -> bool:
        return self.are_sentences and self.words > 3

    @property
    def are_proper_names(self) -> bool:
        """Such as `Ann Lee` and `王小明`."""
        return self.words <= 1.5 or (self.words <= 3 and all(map(str.istitle, self.texts)))

    @property
    def repeat(self) -> bool:
        return len(self.keys) <= len(self.values) * 2 / 3

    @property
    def are_unique(self) -> bool:
        return len(self.keys) >= 0.95 * len(self.values)

    @cached_property
    def are_serial(self) -> bool:
        """Whether they are numbers, or single words that differ only in their digits, such as `T-1001`."""
        shapes = {_SERIAL.sub("0", text.lower()) for text in self.texts}
        return self.are_numbers or (len(shapes) == 1 < len(self.keys) and " " not in min(shapes) and self.words <= 3)

    @property
    def are_categories(self) -> bool:
        """Whether a few short values make up the column."""
        is_few = len(self.keys) <= max(_FEW_VALUES, len(self.values) / 10)
        return self.repeat and is_few and self.words <= 3

    @property
    def are_few(self) -> bool:
        """Whether a few values of any kind each stand in several rows."""
        return 1 < len(self.keys) <= min(_FEW_VALUES, len(self.values) / 3) and not self.are_lists

    @property
    def are_verdicts(self) -> bool:
        """Whether they are a few single words, each in many rows, such as `yes` and `no`."""
        return self.are_categories and self.words <= 1.5 and 1 < len(self.keys) <= len(self.values) / 3

    @cached_property
    def are_labels(self) -> bool:
        if not self.values or self.are_lists or self.are_dates or max(map(len, self.keys)) > _LONGEST_LABEL:
            return False
        fractions = any("." in key and NUMBER.fullmatch(key) for key in self.keys)
        # A question beside each of its answers repeats too, but not as often as a label.
        repeated = len(self.keys) <= len(self.values) / 4 if self.words > 3 else self.repeat
        return (repeated or self.keys <= {"0", "1"}) and not fractions

    def _most(self, truths: Iterable[object]) -> bool:
        return 2 * sum(map(bool, truths)) >= len(self.values) > 0


def first_contents(table: Table, columns: Iterable[str]) -> dict[str, Contents]:
    return {column: Contents.of(row[column] for row in table.head) for column in columns}


def further_contents(table: Table, contents: dict[str, Contents]) -> dict[str, Contents]:
    """Read on in the columns that do not vary at first, as in a file that is sorted by its label."""
    columns = [column for column, held in contents.items() if len(held.keys) < 2 and len(table.head) == HEAD_ROWS]
    further: dict[str, list[Any]] = {column: [] for column in columns}
    for cells in cells_of(table, columns) if columns else ():
        for column, cell in zip(columns, cells, strict=True):
            found = further[column]
            if len(found) < HEAD_ROWS and (text := text_of(cell)[:200].strip()):
                found += [cell] * bool(found or [text] != contents[column].texts[:1])
        if all(len(found) == HEAD_ROWS for found in further.values()):
            break
    return contents | {column: Contents(contents[column].values + found) for column, found in further.items()}
