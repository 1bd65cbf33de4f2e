"""The rows that contrastive training reads, and the texts of a corpus."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tunefork.data.columns import column_not_found, find_column, named_column, optional_column
from tunefork.data.pairs import PairColumns, text_in
from tunefork.data.table import Table
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note


def texts_of(table: Table, usual: str) -> Iterator[str]:
    """The texts in the column `usual`, or where the table has none of that name, in its text column."""
    column = optional_column(table, "text", usual if usual in table.columns else None)
    if column is None:
        raise column_not_found(table, "the texts", f"Call one {usual!r} or 'text'.")
    return filter(None, (text_in(row[column]) for row in table.rows()))


@dataclass(frozen=True)
class TrainingRows:
    texts: list[tuple[str, ...]]  # each: the text, its partner if there is a `pair`, then its negatives
    name: str
    text: str
    pair: str | None
    label: str | None  # only where the user has named it
    skipped: int
    true: str | None = None  # the value of `label` in true pairs, where the user has named it

    @property
    def content(self) -> object:
        """A row's second text may be its partner or a negative."""
        return [self.pair is None, self.texts]

    @classmethod
    def read(
        cls,
        table: Table,
        text: str | None,
        pair: str | None,
        negatives: Sequence[str],
        label: str | None,
        limit: int | None,
        seed: int,
    ) -> "TrainingRows":
        """All usable rows, or a seeded sample of `limit`."""
        wrong = [named_column(table, "negatives", column) for column in negatives]
        columns = None if pair is None else PairColumns.find(table, text, pair, label, besides=wrong)
        needed = [columns.first, columns.second] if columns else [find_column(table, "text", text, besides=wrong)]
        if both := set(wrong) & set(needed):
            raise TuneforkError(f"{both.pop()!r} holds texts to train on, and is also in --negatives", "Name another.")
        columns = columns and columns.marked(label, graded=False, besides=wrong)
        marks = columns.score if columns else None

        texts: list[tuple[str, ...]] = []
        rng, number, usable = random.Random(seed), 0, 0
        for row, score in columns.scored_rows() if columns else ((row, None) for row in table.rows()):
            number += 1
            found = [text_in(row[column]) for column in needed]
            is_false = marks is not None and (score or 0) <= 0
            if is_false or not all(found):
                continue
            for cell in (row[column] for column in wrong):  # a cell of negatives may list several
                found += filter(None, map(text_in, cell if isinstance(cell, list) else [cell]))
            usable += 1
            if limit is None or len(texts) < limit:
                texts.append(tuple(found))
            elif (slot := rng.randrange(usable)) < limit:
                texts[slot] = tuple(found)

        lacking = f"nothing in {' or '.join(map(repr, needed))}" + (
            f", or a false pair's mark in {marks!r}" if marks else ""
        )
        uniform = [column for side, column in enumerate(needed) if len({row[side] for row in texts}) < 2]
        if uniform and not any(len(row) > len(needed) for row in texts):
            raise TuneforkError(
                f"{table.name} has {f'only one distinct text in {uniform[0]!r}' if texts else 'no usable rows'}",
                "Each text needs others as its negatives." if texts else f"Every row has {lacking}.",
                "Check the file, its columns and --limit.",
            )
        if number > usable:
            note(f"{table.name}: rows skipped for having {lacking}: {number - usable:,}")
        second, true = (columns.second, columns.true) if columns else (None, None)
        return cls(
            texts, table.name, needed[0], second, marks if label else None, number - usable + table.skipped, true
        )
