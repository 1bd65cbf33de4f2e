"""A table that a command has opened, which tells the user what is taken from it."""

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from tunefork.data.chunks import Chunk
from tunefork.data.table import Table, Tally
from tunefork.runtime.errors import flag

HELD = {
    "text": "the text",
    "pair": "its partner",
    "label": "the labels",
    "ids": "the token ids",
    "good": "the good sentences",
    "bad": "the bad sentences",
}


@dataclass
class KeepingBlanks(Tally):
    """The tally of a pass in which an empty row is given like any other, so that the rest keep their places."""

    none_is_a_row: bool = True
    """In JSON Lines it stands for a blank line, which is no row."""


class OpenedTable(Table):
    """Columns are chosen one by one. They are told in one line, when the first pass over the rows begins."""

    is_trained_on = False
    keeps_blanks = False
    unsaid: Collection[str | None] = ()  # columns that are taken without a word

    @cached_property
    def taken(self) -> dict[str, str]:
        """The columns, by the option that names each."""
        return {}

    def chunks(self, limit: int | None = None) -> Iterator[Chunk]:
        if len(self.columns) > 1 and any(column not in self.unsaid for column in self.taken.values()):
            *most, last = (
                f"{column!r} for " + (f"{HELD[option]} ({flag(option)})" if option in HELD else flag(option))
                for option, column in sorted(self.taken.items(), key=lambda item: item[0] not in ("text", "ids"))
            )
            self.findings.note(self.name, f"took {', '.join(most)}{' and ' * bool(most)}{last}.")
        if not self.keeps_blanks:
            return super().chunks(limit)
        self._tally = KeepingBlanks(wanted=limit or sys.maxsize, none_is_a_row=self.findings.format != "jsonl")
        return self._chunks(self._tally)

    def differs_from_files(self) -> bool:
        """Whether it keeps blank rows or leaves odd ones out, so that its files do not say which rows it gives."""
        if self.findings.has_odd_rows or self.findings.takes_folders or self.findings.annotated is not None:
            return True
        if not self.keeps_blanks or self.findings.encoding is self.findings.sheet is None:
            return False
        rows = sum(map(len, super().chunks()))
        return self.skipped > 0 and sum(map(len, self.chunks())) > rows


def take(table: Table, option: str, column: str) -> str:
    """Record that `column` serves as `option`, and return it."""
    if isinstance(table, OpenedTable):
        table.taken[option] = column
    return column


def cells_of(table: Table, columns: list[str]) -> Iterator[list[object]]:
    """The cells of some columns in every row, for a choice that is not yet made and so must not be told."""
    for chunk in Table.chunks(table):
        yield from ([row[column] for column in columns] for row in table._filled(chunk))
