"""A table of texts with masks in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tunefork.data.chunks import Row
from tunefork.data.columns import find_column, named_column
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.language_modeling.blanks import Blanked, Blanks
from tunefork.language_modeling.corpus import joined

ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Cloze:
    table: Table
    blanks: Blanks
    text: str
    description: str | None
    limit: int | None

    @classmethod
    def of(cls, table: Table, blanks: Blanks, text: str | None, description: str | None, limit: int | None) -> "Cloze":
        paired = None if description is None else named_column(table, "description", str(description))
        others = [column for column in table.columns if column != paired]
        masked = [column for column in others if any(blanks.are_in(text_of(row[column])) for row in table.head)]
        column = masked[0] if text is None and len(masked) == 1 else find_column(table, "text", text, besides=[paired])
        return cls(table, blanks, column, paired, limit)

    def check(self) -> tuple[int, int]:
        """Refuse a row that cannot be filled before any work is done. Returns the counts of rows and of cut ones."""
        rows = truncated = 0
        for _, texts in self.chunks():
            rows += len(texts)
            truncated += sum(text.truncated for text in texts)
        return rows, truncated

    def chunks(self) -> Iterator[tuple[list[Row], list[Blanked]]]:
        numbered = enumerate(islice(self.table.rows(), self.limit), 1)
        while chunk := list(islice(numbered, ROWS_AT_ONCE)):
            yield [row for _, row in chunk], [self._read(row, number) for number, row in chunk]

    def _read(self, row: Row, number: int) -> Blanked:
        place = f"{self.table.name}, row {number}"
        description = joined(row[self.description], place) if self.description else ""
        return self.blanks.read(joined(row[self.text], place), description, place)
