"""The `peek` job: read every row of a file, and tell how it was read."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefork.data.chunks import as_batch, type_name
from tunefork.data.columns import optional_column
from tunefork.data.declared import in_words, with_names
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.values import json_ready
from tunefork.runtime.options import Options
from tunefork.runtime.progress import progress

FIRST_ROWS = 5


class PeekOptions(Options):
    data: Any
    text: str | None
    label: str | None
    ids: str | None
    reading: ReadOptions


@dataclass(frozen=True)
class PeekResult:
    rows: int
    columns: list[str]
    types: dict[str, str]
    missing: dict[str, int]
    """For each column, the rows in which it is empty."""
    text: str | None
    label: str | None
    ids: str | None
    skipped: int
    damaged: int
    files: list[str]
    format: str | None
    encoding: str | None
    separator: str | None
    header: bool | None
    sheet: str | None
    notes: list[str]
    first_rows: list[dict[str, Any]]


def run(options: PeekOptions) -> PeekResult:
    table = open_table(options.data, options.reading)
    ids = optional_column(table, "ids", options.ids)
    named = None if options.label is None else optional_column(table, "label", options.label)
    text = optional_column(table, "text", options.text, besides=[ids, named])
    label = optional_column(table, "label", options.label, besides=[ids, text])
    rows, missing = 0, dict.fromkeys(table.columns, 0)
    with progress("Checking") as advance:
        for batch in table.batches():
            rows += len(batch)
            for name, column in zip(table.columns, as_batch(in_words(batch, table.declared)).columns, strict=True):
                missing[name] += column.null_count
                if column.type in (pa.string(), pa.large_string()):
                    missing[name] += pc.equal(pc.utf8_trim_whitespace(column), "").true_count
            advance(len(batch))
    found = table.findings
    return PeekResult(
        rows=rows,
        columns=table.columns,
        types={field.name: type_name(field.type) for field in table.schema},
        missing=missing,
        text=text,
        label=label,
        ids=ids,
        skipped=table.skipped,
        damaged=table.damaged,
        files=[str(path) for path in table.paths],
        format=found.format,
        encoding=found.encoding,
        separator=found.separator,
        header=found.header,
        sheet=found.sheet,
        notes=list(found.notes.values()),
        first_rows=json_ready(with_names(table.head[:FIRST_ROWS])),
    )
