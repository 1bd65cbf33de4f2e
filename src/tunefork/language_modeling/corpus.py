"""The rows of a table as passages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.data.chunks import Row, in_chunks
from tunefork.data.columns import USUAL_NAMES, find_column, name_key, optional_column
from tunefork.data.conversations import Layout, find_layout
from tunefork.data.table import Table
from tunefork.data.token_ids import are_ids, between_padding, id_row
from tunefork.data.turns import holds_turns
from tunefork.data.values import text_of
from tunefork.language_modeling.passages import Passage, Passages
from tunefork.models.special_tokens import special_ids
from tunefork.models.unknown_text import Content, UnknownText
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

MOST_ENDING_IN_ZEROS = 0.01  # of the rows


@dataclass(frozen=True)
class Corpus:
    table: Table
    column: str
    holds_ids: bool = False
    limit: int | None = None
    layout: Layout | None = None  # where the rows are conversations. `column` is then the first of theirs.

    @classmethod
    def of(cls, table: Table, text: str | None, ids: str | None, limit: int | None) -> "Corpus":
        """Where a table has both and neither is named, a column with a usual name for ids is scored."""
        if text is not None and ids is not None:
            raise TuneforkError("--text and --ids are both given", "Name the one column to score.")
        usual = " ".join(USUAL_NAMES["ids"]).split()
        # A column called `ids` may as well number the rows.
        named = [column for column in table.columns if name_key(column) in usual]
        has_ids = any(name_key(c) != "ids" or are_ids([row[c] for row in table.head]) for c in named)
        if text is None and (ids is not None or has_ids):
            return cls(table, find_column(table, "ids", ids), True, limit)
        if column := optional_column(table, "text", text):
            return cls(table, column, False, limit)
        if column := optional_column(table, "ids"):
            return cls(table, column, True, limit)
        return cls(table, find_column(table, "text"), False, limit)

    @classmethod
    def with_conversations(cls, table: Table, text: str | None, ids: str | None, limit: int | None) -> "Corpus":
        """The table's conversations if it has any, and otherwise as `of`."""
        layout = find_layout(table, text) if ids is None else None
        return cls(table, layout.columns[0], False, limit, layout) if layout else cls.of(table, text, ids, limit)

    def check(self, makers: Sequence[Passages]) -> int:
        """Refuse a row that does not fit before any work is done, and count the rows."""
        # Text can fail only on a token that the tokenizer has and the model lacks.
        makers = [maker for maker in makers if self.holds_ids or len(maker.tokenizer) > maker.limits.vocabulary]
        doubts: Counter[str] = Counter()
        count = 0
        for first, rows in self.chunks():
            made = [self.passages(maker, first, rows) for maker in makers]
            if self.holds_ids:
                doubts.update(filter(None, map(makers[0].doubt, made[0])))
            count += len(rows)
        for doubt, doubted in doubts.items():
            warn(f"{doubted:,} of {count:,} rows {doubt}")
        return count

    def check_reads(self, unknown: UnknownText, outcome: str = "get no score, and count for nothing") -> None:
        """Refuse rows that are mostly unknown tokens, and rows of ids whose padding would be taken for text."""
        unknown.check(self._contents(unknown.tokenizer), self.table.name, outcome)

    def _contents(self, tokenizer: Any) -> Iterator[Content]:
        padded, number, padding = 0, 0, tokenizer.pad_token_id
        for number, row in enumerate(self.table.rows(self.limit), 1):
            place = f"{self.table.name}, row {number}"
            if self.layout is None and isinstance(cell := row[self.column], list) and holds_turns(cell):
                problem = f"{self.column!r} holds the turns of a conversation, not a text ({place})"
                raise TuneforkError(problem, "Name a column of text with --text. `tune causal` reads conversations.")
            if not self.holds_ids:
                yield self.text(row, place)
                continue
            found = id_row(row, self.column, place)
            ids = found.ids if found.had_mask else found.ids[between_padding(found.ids, padding)]
            padded += not found.had_mask and ids[-3:] == [0, 0, 0]
            yield ids
        if padded > MOST_ENDING_IN_ZEROS * number and 0 not in special_ids(tokenizer):
            raise TuneforkError(
                f"{padded:,} of {number:,} rows of {self.table.name} end in a run of id 0, which looks like padding",
                f"To this tokenizer 0 is {tokenizer.convert_ids_to_tokens(0)!r}, so it would count as text.",
                "Add an attention_mask column that is 1 for each token and 0 for padding, or cut the padding off.",
            )

    def text(self, row: Row, place: str) -> str:
        """A row's text, or all that is said in its conversation."""
        if self.layout is None:
            return joined(row[self.column], place)
        return conversation.text if (conversation := self.layout.read(row, place)) else ""

    def chunks(self) -> Iterator[tuple[int, list[Row]]]:
        """Rows, and the number of the first of them. The journals of `compare` depend on where they are cut."""
        first = 1
        for rows in in_chunks(self.table.rows(self.limit)):
            yield first, rows
            first += len(rows)

    def passages(self, maker: Passages, first: int, rows: Sequence[Row]) -> list[Passage]:
        places = [f"{self.table.name}, row {number}" for number in range(first, first + len(rows))]
        if not self.holds_ids:
            return maker.from_texts(
                [joined(row[self.column], place) for row, place in zip(rows, places, strict=True)], places
            )
        return [maker.from_ids(id_row(row, self.column, place), place) for row, place in zip(rows, places, strict=True)]


def joined(cell: Any, place: str) -> str:
    """A cell's text. Data sets often hold it as a list of words."""
    if not isinstance(cell, list):
        return text_of(cell)
    if len(cell) > 1 and all(isinstance(item, int) for item in cell):
        raise TuneforkError(
            f"a text is a list of numbers ({place})", "If they are token ids, name their column with --ids."
        )
    return " ".join(map(text_of, cell))
