"""One pass over the rows, and what it finds: unknown tokens, lengths, empty and repeated rows, and labels."""

import hashlib
import math
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from tunefork.data.chunks import Row
from tunefork.data.token_ids import IdRow, between_padding, id_row
from tunefork.data.values import NUMBER, label_key, well_formed
from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.subject import Subject, failure
from tunefork.language_modeling.corpus import Corpus, joined
from tunefork.language_modeling.passages import Passages
from tunefork.models.label_matching import match_labels
from tunefork.models.language_fit import MOST_UNKNOWN_SHARE, language_misfit
from tunefork.models.limits import Limits
from tunefork.models.special_tokens import Frame, marker_ids, unknown_id
from tunefork.models.tokenizing import token_ids
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime.errors import TuneforkError, counted
from tunefork.runtime.progress import progress

_SAMPLED = 256
_NOTABLE_UNKNOWN_SHARE = 0.01
_NOTABLE_IMBALANCE = 5  # the commonest label over the rarest
_LABELS_SHOWN = 6


@dataclass
class Faulty:
    """The rows that share a fault."""

    count: int = 0
    first: int = 0
    error: TuneforkError | None = None  # of the first

    def add(self, number: int, error: TuneforkError | None = None) -> None:
        if not self.count:
            self.first, self.error = number, error
        self.count += 1


class Rows:
    """Counts of the rows and their faults, at one digest of memory a distinct row. Tokens need a tokenizer."""

    def __init__(self, corpus: Corpus, label: str | None, limits: Limits) -> None:
        self.corpus, self.label, self.limits, self.tokenizer = corpus, label, limits, limits.tokenizer
        self.count = self.tokens = self.unknown = 0
        self.unreadable, self.empty, self.repeated, self.contradicted, self.unlabelled = (Faulty() for _ in range(5))
        self.bad_ids, self.too_long, self.bad_types, self.with_unknown = (Faulty() for _ in range(4))
        self.doubts: dict[str, Faulty] = defaultdict(Faulty)
        self.lengths: Counter[int] = Counter()
        self.labels: Counter[str] = Counter()
        self.markers: Counter[int] = Counter()
        self.texts: list[str] = []  # evenly spaced samples
        self.ids: list[list[int]] = []
        self._offered, self._stride = 0, 1
        self._seen: dict[bytes, str] = {}
        self._unknown_id, self._passages, self._marker_ids = None, None, set[int]()
        if self.tokenizer is not None:
            self._unknown_id, self._marker_ids = unknown_id(self.tokenizer), marker_ids(self.tokenizer)
            lenient = replace(limits, vocabulary=sys.maxsize, types=None)
            self._passages = Passages(lenient, causal=False, any_length=True)
        self._read()

    def _read(self) -> None:
        with progress("Checking rows") as advance:
            for first, rows in self.corpus.chunks():
                cells = {n: self._attempt(self.unreadable, n, self._cell, row) for n, row in enumerate(rows, first)}
                encoded = iter(self._encoded([cell for cell in cells.values() if isinstance(cell, str)]))
                for (number, cell), row in zip(cells.items(), rows, strict=True):
                    if cell is not None:
                        self._add(number, row, cell, next(encoded) if isinstance(cell, str) else cell)
                self.count += len(rows)
                advance(len(rows))

    def _cell(self, row: Row, place: str) -> str | IdRow:
        if not self.corpus.holds_ids:
            return well_formed(joined(row[self.corpus.column], place))
        return id_row(row, self.corpus.column, place)

    def _encoded(self, texts: list[str]) -> Sequence[IdRow | None]:
        if self._passages is None:
            return [None] * len(texts)
        frame, rows = self._passages.frame, token_ids(self.tokenizer, texts)
        return [IdRow([*frame.opening, *ids, *frame.closing], None, had_mask=True) for ids in rows]

    def _add(self, number: int, row: Row, cell: str | IdRow, tokens: IdRow | None) -> None:
        label = self._add_label(number, row)
        if tokens is not None and not tokens.had_mask and self.tokenizer is not None:
            real = between_padding(tokens.ids, self.tokenizer.pad_token_id)
            cell = tokens = IdRow(tokens.ids[real], tokens.types and tokens.types[real], had_mask=True)
        content = " ".join(cell.split()) if isinstance(cell, str) else cell.ids
        frame = self._passages.frame if self._passages else Frame()
        if not content or content == [*frame.opening, *frame.closing]:
            return self.empty.add(number)
        key = hashlib.blake2b(str(content).encode(), digest_size=8).digest()
        if key in self._seen:
            self.repeated.add(number)
        if (earlier := self._seen.setdefault(key, label)) and label and earlier != label:
            self.contradicted.add(number)
        if tokens is not None:
            self._add_tokens(number, tokens)
            self._sample(cell if isinstance(cell, str) else "", tokens.ids)
        return None

    def _add_label(self, number: int, row: Row) -> str:
        label = sys.intern(label_key(row[self.label])) if self.label else ""
        if label:
            self.labels[label] += 1
        elif self.label:
            self.unlabelled.add(number)
        return label

    def _add_tokens(self, number: int, row: IdRow) -> None:
        self.lengths[len(row.ids)] += 1
        self.tokens += len(row.ids)
        if unknown := 0 if self._unknown_id is None else row.ids.count(self._unknown_id):
            self.unknown += unknown
            self.with_unknown.add(number)
        self.markers.update(token for token in row.ids if token in self._marker_ids)
        self._attempt(self.bad_ids, number, self.limits.check_ids, row.ids)
        self._attempt(self.too_long, number, self.limits.check_length, len(row.ids))
        self._attempt(self.bad_types, number, self.limits.check_types, row.types or ())
        passages = self._passages if self.corpus.holds_ids and min(row.ids) >= 0 else None
        if passages and (doubt := passages.doubt(passages.from_ids(row, ""))):
            self.doubts[doubt].add(number)

    def _sample(self, text: str, ids: list[int]) -> None:
        if self._offered % self._stride == 0:
            self.texts.append(text[:500])
            self.ids.append([*ids[:-1][:127], *ids[-1:]])  # with its end token
        self._offered += 1
        if len(self.ids) == 2 * _SAMPLED:
            self.texts, self.ids, self._stride = self.texts[::2], self.ids[::2], 2 * self._stride

    def _attempt(self, faulty: Faulty, number: int, check: Callable[[Any, str], Any], value: Any) -> Any:
        try:
            return check(value, f"{self.corpus.table.name}, row {number}")
        except TuneforkError as error:
            return faulty.add(number, error)


def check_unknown(subject: Subject, rows: Rows) -> Iterator[Finding]:
    if not rows.tokens:
        return
    share, fix = rows.unknown / rows.tokens, "Check the file's encoding, or use a model that knows the rows' language."
    message = "No token is unknown to the tokenizer."
    if share:
        message = f"{share:.2%} of the tokens are unknown to the tokenizer, in {some_of(rows, rows.with_unknown)}."
    try:  # one unknown token may stand for a whole clause
        UnknownText(subject.tokenizer, "the model", subject.kind).check(rows.texts, "a sample of the rows")
    except TuneforkError as error:
        yield failure(error, f"{message} Other commands refuse them, since ")
        return
    if share > _NOTABLE_UNKNOWN_SHARE:
        yield Finding("fail" if share > MOST_UNKNOWN_SHARE else "warn", message, fix)
    elif misfit := language_misfit(subject.tokenizer, rows.texts):
        yield Finding("warn", f"The tokenizer does not suit the rows' language: {misfit}.", fix)
    else:
        yield Finding("pass", message)


def check_lengths(rows: Rows) -> Iterator[Finding]:
    """Report the rows' lengths. A percentile is the least length that so many of the rows do not exceed."""
    if lengths := sorted(rows.lengths):
        up_to = list(accumulate(rows.lengths[length] for length in lengths))
        half, most, nearly_all = (lengths[bisect_left(up_to, math.ceil(up_to[-1] * n / 100))] for n in (50, 90, 99))
        yield Finding(
            "pass",
            f"Tokens in a row: least {lengths[0]:,}, median {half:,}, 90th percentile {most:,}, "
            f"99th {nearly_all:,}, most {lengths[-1]:,}.",
        )


def check_rows(rows: Rows) -> Iterator[Finding]:
    table, column = rows.corpus.table, rows.corpus.column
    faults = [refused(rows.unreadable)] if rows.unreadable.count else []
    if rows.empty.count == rows.count:
        faults.append(Finding("fail", f"Every row is empty in {column!r}.", "Check the file, --text and --ids."))
    elif rows.empty.count:
        faults.append(Finding("warn", f"{column!r} is empty in {some_of(rows, rows.empty)}.", "Fill or remove them."))
    if table.skipped:
        message = f"The file has {counted(table.skipped, 'empty row')}, with nothing in any column."
        faults.append(Finding("warn", message, "tunefork skips them, and leaves them out of its row numbers."))
    if table.damaged:
        message = f"The file has {counted(table.damaged, 'damaged record')}."
        faults.append(Finding("warn", message, "Copy or write it again."))
    if rows.repeated.count:
        message = f"Duplicates: {some_of(rows, rows.repeated)}, with the same {column!r} as an earlier row."
        faults.append(Finding("warn", message, "Remove them before you split off a test set."))
    yield from faults or [Finding("pass", f"{counted(rows.count, 'row')} in {column!r}, none empty or repeated.")]


def check_labels(subject: Subject, rows: Rows) -> Iterator[Finding]:
    if not rows.label:
        return
    ranked, total = rows.labels.most_common(), rows.labels.total()
    shares = [f"{label[:40]!r} {count:,} ({count / total:.0%})" for label, count in ranked[:_LABELS_SHOWN]]
    shares += [f"down to {ranked[-1][0][:40]!r} {ranked[-1][1]:,}"] if len(ranked) > _LABELS_SHOWN else []
    balance = f"{rows.label!r} has {counted(len(ranked), 'label')}{': ' * bool(shares)}{', '.join(shares)}."
    are_scores = len(ranked) > 2 and all(map(NUMBER.fullmatch, rows.labels))
    if len(ranked) < 2:
        yield Finding("warn", balance, "A classifier needs two or more. Check --label, and --limit on a sorted file.")
    elif subject.kind == "classifier" and subject.config.num_labels == 1 and are_scores:
        yield Finding("pass", balance)  # a model with one output predicts scores, which need no balance
    elif len(ranked) > max(_LABELS_SHOWN, total / 2):
        yield Finding("warn", f"{balance} They look like scores or names.", "Name the column of classes with --label.")
    elif ranked[0][1] >= _NOTABLE_IMBALANCE * ranked[-1][1]:
        fix = "Judge by macro-F1, not by accuracy, and consider weighting the rare labels or adding rows for them."
        yield Finding("warn", f"{balance} They are far from balanced.", fix)
    else:
        yield Finding("pass", balance)
    if rows.unlabelled.count:
        yield Finding("warn", f"There is no label in {some_of(rows, rows.unlabelled)}.", "Fill or remove them.")
    if rows.contradicted.count:
        message = f"A duplicate has another label than its first copy in {some_of(rows, rows.contradicted)}."
        yield Finding("warn", message, "Decide on one label for each, or remove them.")
    if subject.kind == "classifier" and subject.config.num_labels > 1:
        yield from _against_classifier(subject, rows)


def _against_classifier(subject: Subject, rows: Rows) -> Iterator[Finding]:
    names = [str(name) for _, name in sorted(subject.config.id2label.items())]
    classifier: Any = SimpleNamespace(name="It", labels=names, model=SimpleNamespace(config=subject.config))
    declared = rows.corpus.table.declared.get(str(rows.label), ())
    try:
        match_labels(list(rows.labels), classifier, None, {label_key(name): n for n, name in enumerate(declared)})
    except TuneforkError as error:
        message = f"{error.problem[:1].upper()}{error.problem[1:]}. {error.details[0]}"
        yield Finding(
            "warn", message, "To judge these rows, pair the labels with --label-map. Or tune a new classifier."
        )


def refused(faulty: Faulty) -> Finding:
    """In the words with which the other commands refuse the first of these rows."""
    assert faulty.error is not None
    return failure(faulty.error, f"In {faulty.count:,} rows, of which this is the first: " if faulty.count > 1 else "")


def some_of(rows: Rows, faulty: Faulty) -> str:
    which = "the first is row" if faulty.count > 1 else "row"
    return f"{faulty.count:,} of {counted(rows.count, 'row')} ({which} {faulty.first})"
