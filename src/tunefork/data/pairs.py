"""Which columns hold a row's two texts, and which says how well they match."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import Any

from tunefork.data.columns import (
    column_not_found,
    is_no_text,
    name_key,
    named_column,
    optional_column,
    usual_column,
    varied_texts,
)
from tunefork.data.contents import Contents, first_contents
from tunefork.data.opened import cells_of, take
from tunefork.data.table import Table
from tunefork.data.values import NUMBER, label_key, spelled, text_of, well_formed
from tunefork.data.wording import bare_words
from tunefork.runtime.errors import TuneforkError, listing

NONE = "none"  # as --label: no column is looked for
# An earlier name wins.
_FIRSTS = (
    "sentence1 sentence_1 sentence_a text1 text_1 text_a question1 句子1 句子一 文本1 问题1 anchor premise 前提 "
    "query 查询 question 问题 doc docstring"
)
_SECONDS = (
    "sentence2 sentence_2 sentence_b text2 text_2 text_b question2 句子2 句子二 文本2 问题2 positive 正例 "
    "hypothesis 假设 document 文档 passage 段落 context answer 答案 回答 code_tokens code 代码 doc"
)
PAIR_NAMES = {*_FIRSTS.split(), *_SECONDS.split()}
_RELEVANCE = "relevant relevance 相关性 相关度"  # of which any grade above 0 is a match
_SCORES = f"score similarity similarity_score relatedness_score 相似度 分数 得分 label labels 标签 {_RELEVANCE}"
_RATINGS = "rating grade gold 评分"  # which may mean something else, unless a score is needed
_MATCHES = (
    "duplicate similar match matched matching paraphrase same equivalent relevant related correct entailment entails "
    "相似 匹配 相关 重复 相同 同义 一致 蕴含"
)
_MARKS = " ".join(f"{start}{word}" for word in _MATCHES.split() for start in ("is_", "是否", ""))
_YES = {"true": 1.0, "yes": 1.0, "y": 1.0, "是": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "否": 0.0, "不是": 0.0}
_VERDICTS = {
    **dict.fromkeys(_MATCHES.split(), 1.0),
    **{f"{no}{word}": 0.0 for word in _MATCHES.split() for no in "not_ non_ no_ non un dis mis ir in 不 非".split()},  # noqa: SIM905
    **dict.fromkeys(["正确", "对", "正例", "正样本"], 1.0),
    **dict.fromkeys(["错误", "错", "负例", "负样本", "wrong"], 0.0),
    **dict.fromkeys(["different", "contradiction", "neutral", "不同", "无关", "矛盾", "中立", "中性"], 0.0),
}
_POLES = [{"positive", "negative"}, {"pos", "neg"}, {"good", "bad"}]  # of a pair, or of a text's sentiment
_MOST_VALUES = 20
_LEAST_COMPARED, _MOST_COMPARED = 5, 500


@dataclass(frozen=True)
class PairColumns:
    table: Table
    first: str
    second: str
    score: str | None
    true: str | None = None
    """The one value of `score` that makes a pair true, where the user has named it."""

    @classmethod
    def find(
        cls, table: Table, text: str | None, pair: str | None, label: str | None, besides: Sequence[str] = ()
    ) -> "PairColumns":
        """Those that were named, else those with usual names and texts, else the table's only two columns of text."""
        first = None if text is None else named_column(table, "text", str(text))
        second = None if pair is None else named_column(table, "pair", str(pair))
        if first is not None and first == second:
            raise TuneforkError(f"--text and --pair are both {first!r}", "Name two different columns.")
        score, true = _named_score(table, label)
        free = first_contents(table, (c for c in table.columns if c not in (first, second, score, *besides)))
        first, second = _two_texts(table, free, first, second)
        if label is None:
            score = _score_column(table, {c: held for c, held in free.items() if c not in (first, second)})
        return cls(table, take(table, "text", first), take(table, "pair", second), score, true)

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

    def marked(self, label: str | None, *, graded: bool, besides: Sequence[str] = ()) -> "PairColumns":
        """Settle the column in which a value above 0 makes a pair true, if there is one. `label` is as for `find`.

        With `graded`, it may hold grades of relevance.
        """
        if label is not None and (self.score is None or self.true is not None):
            return self
        others = [column for column in self.table.columns if column not in (self.first, self.second, *besides)]
        values = _values(self.table, others if label is None else [str(self.score)])
        column = self.score if label is not None else _marking_column(self.table, values, self.score)
        if column is not None:
            self._check_marks(column, values[column], is_named=label is not None, graded=graded)
        return replace(self, score=column)

    def _check_marks(self, column: str, values: set[str], *, is_named: bool, graded: bool) -> None:
        numbers = {number_in(value) for value in values}
        known = sorted(number for number in numbers if number is not None)
        is_read = len(known) == len(numbers)
        if is_read and all(name_key(value) in _VERDICTS for value in values):
            return
        is_relevance = is_named or name_key(column) in _RELEVANCE.split()
        if is_read and graded and known and (is_relevance or (len(known) > 2 and known[0] > 0)):
            return
        if len(numbers) > 2 or len(values) > 2:
            doubt = "has more than two values, so it does not say which pairs are true"
        elif not is_read or (len(known) == 2 and not known[0] <= 0 < known[1]):
            doubt = "does not say which of its values marks a true pair"
        elif is_named or name_key(column) in _MARKS.split():
            return
        elif column != self.score and name_key(column) not in _SCORES.split():
            doubt = "may mark the false pairs, or mean something else"
        elif _false_pairs_are_closer(replace(self, score=column)):
            doubt = "seems to have 0 for the true pairs, since their texts share more words"
        else:
            return
        error = _marks_error(self.table, f"{column!r} {doubt}", column, values)
        could_serve = is_read and not is_named and (graded or len(known) == 2) and known[0] <= 0 < known[-1]
        advice = f'If those are the rows above 0, --label "{column}" is enough.' if could_serve else ""
        raise TuneforkError(error.problem, *error.details, advice)

    def rows(self) -> Iterator[tuple[str, str, float | None]]:
        """The two texts and the score of every row. A missing text is empty."""
        return ((text_in(row[self.first]), text_in(row[self.second]), score) for row, score in self.scored_rows())

    def scored_rows(self) -> Iterator[tuple[dict[str, Any], float | None]]:
        if self.score is not None:
            take(self.table, "label", self.score)
        for number, row in enumerate(self.table.rows(), 1):
            yield row, None if self.score is None else self._score(row[self.score], number)

    def _score(self, cell: Any, number: int) -> float | None:
        if not label_key(cell):
            return None
        if self.true is not None:
            return float(_same_mark(cell, self.true))
        if (score := number_in(cell)) is None:
            raise TuneforkError(
                f"{text_of(cell)[:40]!r} in {self.score!r} is not a number ({self.table.name}, row {number})",
                "The column should say how well the two texts match, with a decimal point, as in 3.5.",
                "Mend the row, or name another column with --label.",
            )
        return score


def text_in(cell: Any) -> str:
    """A list of words, as in CodeSearchNet's `code_tokens`, is those words with spaces between."""
    if isinstance(cell, list) and all(isinstance(word, str) for word in cell):
        cell = " ".join(cell)
    text = well_formed(text_of(cell))
    return "" if text.isspace() else text


def number_in(cell: Any) -> float | None:
    """A score, or 1 or 0 for a word such as `yes` or `not_duplicate`."""
    text = text_of(cell).strip().lower()
    if NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _YES.get(text, _VERDICTS.get(name_key(text)))


def _same_mark(cell: Any, mark: str) -> bool:
    text = spelled(cell).strip()  # the number, also where the file has a name for it
    if NUMBER.fullmatch(text) and NUMBER.fullmatch(mark):
        return float(text) == float(mark)
    return label_key(cell) == label_key(mark)


def _named_score(table: Table, label: str | None) -> tuple[str | None, str | None]:
    """The column and the true value in `--label COLUMN` or `--label COLUMN=VALUE`."""
    if label is None or (label == NONE and label not in table.columns):
        return None, None
    column, _, true = str(label).rpartition("=")
    if column and str(label) not in table.columns:
        return named_column(table, "label", column), true.strip()
    return named_column(table, "label", str(label)), None


def _two_texts(table: Table, free: dict[str, Contents], first: str | None, second: str | None) -> tuple[str, str]:
    varied = varied_texts(free)
    lacking = (first is None) + (second is None)
    numeric = [column for column, held in free.items() if _holds_scores(held)]
    # One question may stand beside each of many answers, so a name is overruled only where others can take its place.
    unfit = [column for column, held in free.items() if is_no_text(held)] if len(varied) >= lacking else numeric
    besides = {*table.columns} - {*free} | {*unfit}
    first = first or usual_column(table, _FIRSTS, besides)
    second = second or usual_column(table, _SECONDS, {first, *besides})
    rest = [column for column in free if column not in (first, second, *numeric)]
    sentences = [c for c in rest if c in varied or (free[c].are_sentences and not is_no_text(free[c]))]
    lacking = (first is None) + (second is None)
    worded = sentences if len(sentences) >= lacking else [c for c in rest if not free[c].are_verdicts]
    # By order alone, the first is the query. That is no safe guess if it is much the longer.
    is_reversed = len(worded) == lacking == 2 and free[worded[0]].words > 2 * free[worded[1]].words + 2
    if len(worded) == lacking and not is_reversed:
        first, second = first or worded.pop(0), second or worded.pop(0)
    elif second is not None and first is None:
        first = optional_column(table, "text", besides={second, *besides})
    if first is None or second is None:
        raise TuneforkError(
            f"cannot tell which two columns of {table.name} hold the texts",
            f"Its columns are {listing(table.columns)}.",
            "Name them with --text and --pair, or give their positions from 1.",
        )
    return first, second


def _holds_scores(held: Contents) -> bool:
    return 2 * sum(number_in(value) is not None for value in held.values) >= len(held.values)


def _score_column(table: Table, free: dict[str, Contents]) -> str | None:
    # An unnamed first column of whole numbers that never repeat holds ids.
    ids = [c for c, held in free.items() if c == "column_1" and len(held.keys) == len(held.values) > 2]
    ids = [column for column in ids if all(map(str.isdecimal, free[column].texts))]
    numeric = [column for column, held in free.items() if _holds_scores(held) and column not in ids]
    unnamed = numeric[0] if len(numeric) == 1 and numeric[0].startswith("column_") else None
    verdicts = [c for c in numeric if free[c].keys and all(name_key(key) in _VERDICTS for key in free[c].keys)]
    named = usual_column(table, f"{_SCORES} {_MARKS}", {*table.columns} - {*numeric})
    return named or unnamed or (verdicts[0] if len(verdicts) == 1 else None)


def _values(table: Table, columns: list[str]) -> dict[str, set[str]]:
    """The different values of each column in the whole table, or enough of them to show that there are many."""
    found: dict[str, set[str]] = {column: set() for column in columns}
    for cells in cells_of(table, columns) if columns else ():
        for values, cell in zip(found.values(), cells, strict=True):
            if (key := label_key(cell)[:40]) and (len(values) < _MOST_VALUES or key == "0"):
                values.add(key)
    return found


def _marking_column(table: Table, values: dict[str, set[str]], score: str | None) -> str | None:
    """The column that most plainly tells true pairs from false ones."""
    filled = {column: found for column, found in values.items() if found}
    numbers = {column: {number_in(value) for value in found} for column, found in filled.items()}
    two_valued = [column for column in filled if numbers[column] <= {0, 1} or numbers[column] == {-1, 1}]
    with_usual_name = [column for column in filled if name_key(column) in _SCORES.split() or column == score]
    for columns in (
        [c for c in filled if name_key(c) in _MARKS.split() or all(name_key(v) in _VERDICTS for v in filled[c])],
        [column for column in with_usual_name if column in two_valued],
        [column for column in with_usual_name if len(filled[column]) > 1],
        [c for c in filled if (c in two_valued and len(filled[c]) > 1) or filled[c] in _POLES],
    ):
        if len(columns) > 1:
            raise _marks_error(table, f"any of {listing(columns)} may mark the false pairs", columns[0], set())
        if columns:
            return columns[0]
    return None


def _false_pairs_are_closer(columns: PairColumns) -> bool:
    """Whether the texts of pairs marked 0 share clearly more words. GLUE's QNLI and RTE have 0 for entailment."""
    shares: tuple[list[float], list[float]] = ([], [])
    for first, second, mark in cells_of(columns.table, [columns.first, columns.second, str(columns.score)]):
        if len(side := shares[(number_in(mark) or 0) > 0]) < _MOST_COMPARED:
            one, other = (set(bare_words(text_in(cell))) for cell in (first, second))
            side.append(len(one & other) / max(1, min(len(one), len(other))))
    if min(map(len, shares)) < _LEAST_COMPARED:
        return False
    standard_error = math.sqrt(sum(variance(side) / len(side) for side in shares))
    return fmean(shares[0]) - fmean(shares[1]) > max(3 * standard_error, 0.05)


def _marks_error(table: Table, problem: str, column: str, values: set[str]) -> TuneforkError:
    return TuneforkError(
        f"in {table.name}, {problem}",
        f"Its values are {listing(sorted(values), most=6)}." if values else "",
        f'Give --label "{column}=VALUE" with the value of the true pairs, or --label {NONE} if every row is one.',
    )
