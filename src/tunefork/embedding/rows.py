"""Which columns hold a row's texts and their score, and the rows that contrastive training reads from them."""

import dataclasses
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunefork.data.columns import column_not_found, find_column, named_column, optional_column, usual_column
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, label_key, text_of, well_formed
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note, warn

# An earlier name wins.
_FIRSTS = "sentence1 sentence_1 sentence_a text1 text_1 text_a question1 anchor premise query question doc docstring"
_SECONDS = (
    "sentence2 sentence_2 sentence_b text2 text_2 text_b question2 positive hypothesis document passage context answer "
    "code_tokens code doc"
)
_SCORES = "score similarity similarity_score relatedness_score label relevant relevance is_duplicate"
_RATINGS = "rating grade gold"  # which may mean something else, unless a score is needed
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class PairColumns:
    table: Table
    first: str
    second: str
    score: str | None

    @classmethod
    def find(
        cls, table: Table, text: str | None, pair: str | None, label: str | None, besides: Sequence[str] = ()
    ) -> "PairColumns":
        """Those that were named, else those with usual names, else the table's only two columns of text."""
        first = None if text is None else named_column(table, "text", str(text))
        second = None if pair is None else named_column(table, "pair", str(pair))
        score = None if label is None else named_column(table, "label", str(label))
        if first is not None and first == second:
            raise TuneforkError(f"--text and --pair are both {first!r}", "Name two different columns.")
        taken = (first, second, score, *besides)
        first = first or usual_column(table, _FIRSTS, taken)
        second = second or usual_column(table, _SECONDS, (first, *taken))
        by_order = first is None and second is None and not table.columns[0].startswith("column_")
        free = [column for column in table.columns if column not in (first, second, *taken)]
        numeric = [column for column in free if _holds_numbers(table, column)]
        worded = [column for column in free if column not in numeric]
        if len(worded) == (first is None) + (second is None):
            first, second = first or worded.pop(0), second or worded.pop(0)
        if second is not None and first is None:
            first = find_column(table, "text", besides=(second, *taken))
        if first is None or second is None:
            raise TuneforkError(
                f"cannot tell which two columns of {table.name} hold the texts",
                f"Its columns are {listing(table.columns)}.",
                "Name them with --text and --pair, or give their positions from 1.",
            )
        if by_order or (worded and (text is None or pair is None)):
            table.findings.note(
                table.name, f"took {first!r} and {second!r} for the texts. --text and --pair pick others."
            )
        numeric = [column for column in numeric if not _numbers_the_rows(table, column)]
        unnamed = numeric[0] if len(numeric) == 1 and numeric[0].startswith("column_") else None
        score = score or usual_column(table, _SCORES, set(table.columns) - set(numeric)) or unnamed
        return cls(table, first, second, score)

    @property
    def is_graded(self) -> bool:
        """Whether there are scores, and more than two different ones. A file may be sorted by them."""
        return self.score is not None and len({score for _, _, score in self.rows()} - {None}) > 2

    def scored(self) -> "PairColumns":
        """Where scores are needed, a column with their usual name is taken whatever it holds, so its faults show."""
        score = self.score or usual_column(self.table, f"{_SCORES} {_RATINGS}", (self.first, self.second))
        if score is None:
            raise column_not_found(self.table, "the scores", "Name it with --label.")
        return replace(self, score=score)

    def rows(self) -> Iterator[tuple[str, str, float | None]]:
        """The two texts and the score of every row. A missing text is empty."""
        for number, row in enumerate(self.table.rows(), 1):
            place = f"{self.table.name}, row {number}"
            yield text_in(row[self.first]), text_in(row[self.second]), self.score_in(row, place)

    def score_in(self, row: Any, place: str) -> float | None:
        if self.score is None or not label_key(row[self.score]):
            return None
        if (score := _number(row[self.score])) is None:
            raise TuneforkError(
                f"{text_of(row[self.score])[:40]!r} in {self.score!r} is not a number ({place})",
                "The column should say how well the two texts match, with a decimal point, as in 3.5.",
                "Mend the row, or name another column with --label.",
            )
        return score


def texts_of(table: Table, usual: str) -> Iterator[str]:
    """The texts in the column `usual`, or where the table has none of that name, in its text column."""
    column = usual if usual in table.columns else optional_column(table, "text")
    if column is None:
        raise column_not_found(table, "the texts", f"Call one {usual!r} or 'text'.")
    return filter(None, (text_in(row[column]) for row in table.rows()))


def text_in(cell: Any) -> str:
    """A list of words, as in CodeSearchNet's `code_tokens`, is those words with spaces between."""
    if isinstance(cell, list) and all(isinstance(word, str) for word in cell):
        cell = " ".join(cell)
    text = well_formed(text_of(cell))
    return "" if text.isspace() else text


def _holds_numbers(table: Table, column: str) -> bool:
    values = [row[column] for row in table.head if text_of(row[column]).strip()]
    return 2 * sum(_number(value) is not None for value in values) >= len(values)


def _numbers_the_rows(table: Table, column: str) -> bool:
    """An unnamed first column of whole numbers that never repeat holds ids, not scores."""
    values = [text_of(row[column]).strip() for row in table.head]
    return column == "column_1" and len(set(values)) == len(values) > 2 and all(map(str.isdecimal, values))


def _number(cell: Any) -> float | None:
    text = text_of(cell).strip().lower()
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else _TRUTHS.get(text)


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
