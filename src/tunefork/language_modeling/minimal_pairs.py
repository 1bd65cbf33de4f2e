"""Minimal pairs: how often a model finds the acceptable sentence likelier than its twin."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tunefork.data.chunks import Row
from tunefork.data.columns import column_not_found, named_column, usual_column
from tunefork.data.intervals import Interval, wilson
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.passages import Passage, Passages
from tunefork.language_modeling.scorer import Scored
from tunefork.runtime.errors import TuneforkError, flag

_USUAL_NAMES = {
    "good": "sentence_good good good_sentence grammatical acceptable",
    "bad": "sentence_bad bad bad_sentence ungrammatical unacceptable",
    "group": "group linguistics_term phenomenon paradigm uid category",
}


@dataclass(frozen=True)
class Group:
    name: str
    pairs: int
    accuracy: float


def column_for(table: Table, role: str, named: str | None) -> str | None:
    return usual_column(table, _USUAL_NAMES[role]) if named is None else named_column(table, role, str(named))


@dataclass(frozen=True)
class Pairs:
    good: Corpus
    bad: Corpus

    @classmethod
    def of(cls, table: Table, good: str | None, bad: str | None, limit: int | None) -> "Pairs":
        columns = _sentence_column(table, "good", good), _sentence_column(table, "bad", bad)
        if columns[0] == columns[1]:
            raise TuneforkError(f"--good and --bad are both the column {columns[0]!r}", "Name two columns.")
        return cls(*(Corpus(table, column, limit=limit) for column in columns))

    def check(self) -> int:
        """Count the pairs, and refuse half of one: nothing is likelier than an empty sentence."""
        number = 0
        for first, rows in self.good.chunks():
            for number, row in enumerate(rows, first):
                for column in (self.good.column, self.bad.column):
                    if not text_of(row[column]).strip():
                        place = f"{self.good.table.name}, row {number}"
                        raise TuneforkError(f"{column!r} is empty ({place})", "Give both sentences, or remove the row.")
        return number

    def passages(self, maker: Passages, first: int, rows: Sequence[Row]) -> list[Passage]:
        """Good and bad in turn. As neighbours, the masked copies that twins share are computed once."""
        sides = (side.passages(maker, first, rows) for side in (self.good, self.bad))
        return [passage for pair in zip(*sides, strict=True) for passage in pair]


class Accuracy:
    """A tie counts as wrong."""

    def __init__(self) -> None:
        self._pairs: Counter[str] = Counter()
        self._right: Counter[str] = Counter()
        self.ties = 0

    def add(self, good: Scored, bad: Scored, group: str) -> bool:
        # The same tokens in two batches may differ in the last digit.
        tie = good.passage.ids == bad.passage.ids or good.logprob == bad.logprob
        right = good.logprob > bad.logprob and not tie
        self.ties += tie
        self._pairs[group] += 1
        self._right[group] += right
        return right

    @property
    def pairs(self) -> int:
        return self._pairs.total()

    @property
    def overall(self) -> float:
        return self._right.total() / self.pairs

    @property
    def interval(self) -> Interval:
        return wilson(self.overall, self.pairs)

    @property
    def groups(self) -> Sequence[Group]:
        return [Group(name, count, self._right[name] / count) for name, count in sorted(self._pairs.items())]


def _sentence_column(table: Table, role: str, named: str | None) -> str:
    if column := column_for(table, role, named):
        return column
    advice = f"Name it with {flag(role)}, or give its position from 1."
    raise column_not_found(table, f"the {role} sentences", advice)
