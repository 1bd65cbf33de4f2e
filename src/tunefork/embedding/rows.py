"""The rows that contrastive training reads: a text, perhaps its partner, and any hard negatives."""

import dataclasses
import random
from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.data.columns import find_column, named_column
from tunefork.data.table import Table
from tunefork.embedding.columns import PairColumns, text_in
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn


@dataclass(frozen=True)
class TrainingRows:
    texts: list[tuple[str, ...]]  # each: the text, its partner if there is a `pair`, then its negatives
    name: str
    text: str
    pair: str | None
    label: str | None
    skipped: int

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
        if columns and columns.score and label is None:
            warn(f"{table.name}: every row is taken for a true pair; --label {columns.score} leaves out those with 0")
            columns = dataclasses.replace(columns, score=None)

        texts: list[tuple[str, ...]] = []
        rng, number, usable = random.Random(seed), 0, 0
        for number, row in enumerate(table.rows(), 1):
            found = [text_in(row[column]) for column in needed]
            is_false = columns and columns.score and (columns.score_in(row, f"{table.name}, row {number}") or 0) <= 0
            if is_false or not all(found):
                continue
            for cell in (row[column] for column in wrong):  # a cell of negatives may list several
                found += filter(None, map(text_in, cell if isinstance(cell, list) else [cell]))
            usable += 1
            if limit is None or len(texts) < limit:
                texts.append(tuple(found))
            elif (slot := rng.randrange(usable)) < limit:
                texts[slot] = tuple(found)

        lacking = f"nothing in {' or '.join(map(repr, needed))}" + (f", or 0 in {label!r}" if label else "")
        uniform = [column for side, column in enumerate(needed) if len({row[side] for row in texts}) < 2]
        if uniform and not any(len(row) > len(needed) for row in texts):
            raise TuneforkError(
                f"{table.name} has {f'only one distinct text in {uniform[0]!r}' if texts else 'no usable rows'}",
                "Each text needs others as its negatives." if texts else f"Every row has {lacking}.",
                "Check the file, its columns and --limit.",
            )
        if number > usable:
            note(f"{table.name}: rows skipped for having {lacking}: {number - usable:,}")
        second, score = (columns.second, columns.score) if columns else (None, None)
        return cls(texts, table.name, needed[0], second, score, number - usable + table.skipped)
