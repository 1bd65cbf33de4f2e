"""The job of `evaluate pairs`: how often a model finds the acceptable sentence likelier than its twin."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tunefork.data.columns import column_not_found, named_column, usual_column
from tunefork.data.contents import first_contents
from tunefork.data.intervals import wilson
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.data.writing import Location
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.methods import Scoring, open_scorer
from tunefork.language_modeling.perplexity import Tally
from tunefork.runs.rows import RowOptions, row_output
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note, progress

COLUMNS = ("good_logprob", "bad_logprob", "correct")
_USUAL_NAMES = {
    "good": "sentence_good good good_sentence grammatical acceptable 正确句子 正确 正句",
    "bad": "sentence_bad bad bad_sentence ungrammatical unacceptable 错误句子 错误 病句",
    "group": "group linguistics_term phenomenon paradigm uid category 分组 现象 类别",
}


@dataclass(frozen=True)
class Group:
    name: str
    pairs: int
    accuracy: float


class PairsOptions(RowOptions):
    out: Location | None
    scoring: Scoring
    good: str | None
    bad: str | None
    group: str | None


@dataclass(frozen=True)
class PairsResult:
    method: str
    pairs: int
    accuracy: float
    interval: tuple[float, float]
    ties: int
    groups: Sequence[Group]
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


def run(options: PairsOptions) -> PairsResult:
    table = options.open_data(options.out)
    columns = _sentence_column(table, "good", options.good), _sentence_column(table, "bad", options.bad)
    if columns[0] == columns[1]:
        raise TuneforkError(f"--good and --bad are both the column {columns[0]!r}", "Name two columns.")
    sides = [Corpus(table, column, limit=options.limit) for column in columns]
    by, total = _column_for(table, "group", options.group), _count_pairs(sides[0], columns)
    scorer = open_scorer(options, options.scoring)
    for side in sides:
        side.check([scorer.passages])
        side.check_reads(scorer.unknown, "and their twins are left out of the figures")
    method = scorer.settings.method
    note(f"{scorer.loaded.name} on {scorer.model.compute}: {columns[0]!r} against {columns[1]!r} by {method}")

    tally, ties, pairs, right = Tally(scorer), 0, Counter[str](), Counter[str]()
    with row_output(table, options.out, COLUMNS) as (write, kept), progress("Scoring sentences", 2 * total) as advance:
        for first, rows in sides[0].chunks():
            # Good and bad in turn. As neighbours, the masked copies that twins share are computed once.
            twins = zip(*(side.passages(scorer.passages, first, rows) for side in sides), strict=True)
            results = scorer.score([passage for pair in twins for passage in pair], advance)
            values: list[tuple[float | None, float | None, bool | None]] = []
            for row, good, bad in zip(rows, results[::2], results[1::2], strict=True):
                if good.unreadable or bad.unreadable:
                    values.append((None, None, None))
                    continue
                # A tie counts as wrong. The same tokens in two batches may differ in the last digit.
                tie = good.passage.ids == bad.passage.ids or good.logprob == bad.logprob
                correct, group = good.logprob > bad.logprob and not tie, text_of(row[by]) if by else ""
                ties += tie
                pairs[group] += 1
                right[group] += correct
                values.append((good.logprob, bad.logprob, correct))
            write(rows, values)
            for scored in results:
                tally.add(scored)
        tally.finish(table.name)
    groups = [Group(name, count, right[name] / count) for name, count in sorted(pairs.items())] if by else []
    accuracy = right.total() / (total := pairs.total())
    return PairsResult(method, total, accuracy, wilson(accuracy, total), ties, groups, kept)


def _count_pairs(corpus: Corpus, columns: Sequence[str]) -> int:
    """Count the pairs, and refuse half of one: nothing is likelier than an empty sentence."""
    number = 0
    for number, row in enumerate(corpus.table.rows(corpus.limit), 1):
        for column in columns:
            if not text_of(row[column]).strip():
                place = f"{corpus.table.name}, row {number}"
                raise TuneforkError(f"{column!r} is empty ({place})", "Give both sentences, or remove the row.")
    return number


def _column_for(table: Table, role: str, named: str | None, besides: Sequence[str] = ()) -> str | None:
    column = usual_column(table, _USUAL_NAMES[role], besides) if named is None else str(named)
    return None if column is None else named_column(table, role, column)


def _sentence_column(table: Table, role: str, named: str | None) -> str:
    # `acceptable` may as well hold 0 and 1.
    contents = first_contents(table, table.columns)
    marks = [column for column, held in contents.items() if held.are_numbers or held.are_verdicts]
    if column := _column_for(table, role, named, marks):
        return column
    advice = f"Name it with {flag(role)}, or give its position from 1."
    raise column_not_found(table, f"the {role} sentences", advice)
