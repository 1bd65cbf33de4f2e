"""What the rows hold: unknown tokens, lengths, empty and repeated rows, and labels."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from tunefork.data.values import NUMBER
from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.rows import Rows
from tunefork.diagnosis.fit.subject import Subject
from tunefork.diagnosis.fit.tables import refused, some_of
from tunefork.models.label_matching import match_labels
from tunefork.models.language_fit import MOST_UNKNOWN_SHARE, language_misfit
from tunefork.runtime.errors import TuneforkError, counted

_NOTABLE_UNKNOWN_SHARE = 0.01
_NOTABLE_IMBALANCE = 5  # the commonest label over the rarest
_LABELS_SHOWN = 6


def check_unknown(subject: Subject, rows: Rows) -> Iterator[Finding]:
    if not rows.tokens:
        return
    share, fix = rows.unknown / rows.tokens, "Check the file's encoding, or use a model that knows the rows' language."
    message = "No token is unknown to the tokenizer."
    if share:
        message = f"{share:.2%} of the tokens are unknown to the tokenizer, in {some_of(rows, rows.with_unknown)}."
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
    classifier: Any = SimpleNamespace(name="It", labels=names)
    try:
        match_labels(list(rows.labels), classifier, None)
    except TuneforkError as error:
        message = f"{error.problem[:1].upper()}{error.problem[1:]}. {error.details[0]}"
        yield Finding(
            "warn", message, "To judge these rows, pair the labels with --label-map. Or tune a new classifier."
        )
