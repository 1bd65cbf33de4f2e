from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Location, Model, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.diagnosis.findings import CheckFinding, any_failed
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import note

if TYPE_CHECKING:
    from tunefork.data.table import Table


@dataclass(frozen=True)
class DoctorResult:
    findings: list[CheckFinding]

    @property
    def failed(self) -> bool:
        return any_failed(self.findings)


@command
def doctor(
    data: Data | None = None,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    text: str | None = None,
    ids: str | None = None,
    label: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    config: Location | None = None,
) -> DoctorResult:
    """Check whether a model, its tokenizer and your data fit together.

    Args:
        data: Texts or rows of token ids, with or without labels. Without it, only model and tokenizer are checked.
    """
    arguments = dict(locals())
    if data is None and (given := [name for name in ("text", "ids", "label", "limit") if arguments[name] is not None]):
        raise TuneforkError(f"{flag(given[0])} is given without DATA", "Name the file that it is about.")

    from tunefork.data.reading import open_table

    table = None if data is None else open_table(data, settings(ReadOptions, arguments))

    from tunefork.diagnosis.fit.checks import run_checks
    from tunefork.diagnosis.fit.rows import Rows
    from tunefork.diagnosis.fit.subject import open_subject
    from tunefork.diagnosis.structure.untouched import all_generators_kept
    from tunefork.language_modeling.corpus import Corpus
    from tunefork.runtime.devices import choose_compute

    corpus = None if table is None else Corpus.of(table, text, ids, limit)
    labels = None if corpus is None else _label_column(corpus.table, label, corpus.column)
    compute = choose_compute(device, "fp32", model)
    with all_generators_kept():
        subject = open_subject(model, tokenizer, compute.device)
        note(f"checking {subject.name} on {compute}")
        rows = None if corpus is None else Rows(corpus, labels, subject.limits)
        if rows is not None:
            rows.read()
        return DoctorResult(run_checks(subject, rows))


def _label_column(table: Table, named: str | None, content: str) -> str | None:
    """Beside token ids, a column called `labels` often holds one for each token."""
    from tunefork.data.columns import find_column
    from tunefork.data.token_ids import are_ids

    column = find_column(table, "label", named, required=False, besides=[content])
    values = [row[column] for row in table.head] if column else []
    per_token = values and (are_ids(values) or any(isinstance(value, list) and len(value) > 1 for value in values))
    return None if per_token and named is None else column
