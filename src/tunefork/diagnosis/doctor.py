"""`doctor`: checks whether a model, its tokenizer and some rows fit together."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tunefork.data.columns import optional_column
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.table import Table
from tunefork.data.token_ids import are_ids
from tunefork.diagnosis.findings import CheckFinding, Finding, any_failed
from tunefork.diagnosis.fit import tables
from tunefork.diagnosis.fit.rows import Rows, check_labels, check_lengths, check_rows, check_unknown
from tunefork.diagnosis.fit.subject import Subject, open_subject
from tunefork.diagnosis.fit.weights import check_gradients, check_loss, check_weights
from tunefork.diagnosis.structure.hollow import all_generators_kept
from tunefork.language_modeling.corpus import Corpus
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note
from tunefork.runtime.spelling import respelled


class DoctorOptions(Options):
    data: Any
    model: Any
    tokenizer: Any
    text: str | None
    ids: str | None
    label: str | None
    limit: int | None
    reading: ReadOptions
    device: str

    def __post_init__(self) -> None:
        for name, value in {"text": self.text, "ids": self.ids, "label": self.label, "limit": self.limit}.items():
            if self.data is None and value is not None:
                raise TuneforkError(f"{flag(name)} is given without DATA", "Name the file that it is about.")


@dataclass(frozen=True)
class DoctorResult:
    findings: list[CheckFinding]

    @property
    def failed(self) -> bool:
        return any_failed(self.findings)


def run(options: DoctorOptions) -> DoctorResult:
    table = None if options.data is None else open_table(options.data, options.reading)
    corpus = None if table is None else Corpus.of(table, options.text, options.ids, options.limit)
    labels = None if corpus is None else _label_column(corpus.table, options.label, corpus.column)
    compute = choose_compute(options.device, "fp32", options.model)
    with all_generators_kept():
        subject = open_subject(options.model, options.tokenizer, compute.device)
        note(f"checking {subject.name} on {compute}")
        rows = None if corpus is None else Rows(corpus, labels, subject.limits)
        return DoctorResult(_check(subject, rows))


def _label_column(table: Table, named: str | None, content: str) -> str | None:
    """Find the column of labels. One that has a label for each token counts only if the user named it."""
    column = optional_column(table, "label", named, besides=[content])
    values = [row[column] for row in table.head] if column else []
    per_token = values and (are_ids(values) or any(isinstance(value, list) and len(value) > 1 for value in values))
    return None if per_token and named is None else column


def _check(subject: Subject, rows: Rows | None) -> list[CheckFinding]:
    """Run every check that has the tokenizer and the rows that it needs, in the order in which they are shown."""
    tokenizes = subject.tokenizer is not None
    checks: dict[str, Iterable[Finding]] = {
        "weights": check_weights(subject),
        "tokenizer": tables.check_tokenizer(subject),
        "token ids": tables.check_ids(subject, rows) if rows else (),
        "positions": tables.check_positions(subject, rows),
        "token types": tables.check_types(subject, rows),
        "padding": tables.check_padding(subject) if tokenizes else (),
        "special tokens": tables.check_special_tokens(subject, rows) if tokenizes else (),
        "unknown tokens": check_unknown(subject, rows) if rows and tokenizes else (),
        "lengths": check_lengths(rows) if rows else (),
        "rows": check_rows(rows) if rows else (),
        "labels": check_labels(subject, rows) if rows else (),
        "loss": check_loss(subject, rows) if rows else (),
        "gradients": check_gradients(subject, rows),
    }
    return [
        CheckFinding(finding.level, respelled(finding.message), respelled(finding.fix), check=name)
        for name, findings in checks.items()
        for finding in findings
    ]
