"""The new rows as a file, and how they compare with the real ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import Any

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.real_rows import RealRows, save_preview
from tunefork.augmentation.selection import NewRow, Selection
from tunefork.data.chunks import in_chunks, text_schema
from tunefork.data.examples import Example, evenly_spaced, make_room
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.values import text_of
from tunefork.data.writing import open_writer
from tunefork.generation.measures import Fluency, measure_texts
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first

ADDED_COLUMNS = ("source_row", "confidence")
COMPARED_ROWS, SHOWN_ROWS = 1000, 24


def publish(selection: Selection, rows: RealRows, draw: Draw, fluency: Fluency) -> None:
    """Write the selected rows to --out, and record them in the work folder."""
    summary = _summary(selection, rows.examples, fluency)
    shown = evenly_spaced(selection.rows, SHOWN_ROWS, lambda row: row.source.label)
    preview = [(row.source, {"text": row.text, "confidence": row.confidence}) for row in shown]
    save_preview(draw.work, draw.preview_file, preview)
    _write(selection.rows, rows, draw, summary)


def read_new_rows(path: Path, text_column: str) -> list[tuple[int, str]]:
    """The source row number and the text of each new row in an output."""
    table = open_table(path, ReadOptions())
    text = make_room([text_column], ADDED_COLUMNS)[text_column]
    if not {text, "source_row"} <= set(table.columns):
        problem = f"{path} lacks the columns {text!r} and 'source_row', so its rows cannot be tried on --eval"
        raise TuneforkError(problem, "Write the new rows to a format with columns, such as CSV.")
    return [(int(float(row["source_row"])), text_of(row[text])) for row in table.rows() if row["source_row"]]


@on_first
def _write(new_rows: Sequence[NewRow], rows: RealRows, draw: Draw, summary: dict[str, Any]) -> None:
    real = rows.examples if draw.options.wanted.with_input else []
    columns = dict.fromkeys([rows.text_column, rows.label_column, *ADDED_COLUMNS])
    with open_writer(
        draw.options.out,
        schema=None if new_rows or real else text_schema(columns),  # there is no row to take the columns from
        before_rename=lambda output: draw.record(output, [row.text for row in new_rows], summary),
    ) as writer:
        for block in in_chunks(_output_rows(new_rows, rows, real)):
            writer.write(block)


def _output_rows(new_rows: Sequence[NewRow], rows: RealRows, real: Sequence[Example]) -> Iterator[dict[str, Any]]:
    """The `real` rows with all their columns, then the new ones, which alone have a source row and a confidence."""
    text, label, columns = rows.text_column, rows.label_column, rows.reader.table.columns
    names = make_room([column for column in columns if real or column in (text, label)], ADDED_COLUMNS)
    blank = dict.fromkeys([*names.values(), *ADDED_COLUMNS])
    for example in real:
        yield blank | {names[column]: value for column, value in example.row.items()}
    for row in new_rows:
        added = dict(zip(ADDED_COLUMNS, (row.source.number, round(row.confidence, 4)), strict=True))
        yield blank | {names[text]: row.text, names[label]: row.source.row[label]} | added


def _summary(selection: Selection, examples: Sequence[Example], fluency: Fluency) -> dict[str, Any]:
    """Counts and measures, as JSON values. Variety falls as rows are added, so equal numbers of rows are compared."""
    count = min(len(selection.rows), len(examples), COMPARED_ROWS)
    new = evenly_spaced([(row.text, row.source.label) for row in selection.rows], count, itemgetter(1))
    real = evenly_spaced([(example.text, example.label) for example in examples], count, itemgetter(1))

    def measured(rows: list[tuple[str, str]]) -> dict[str, Any] | None:
        if not rows:
            return None
        texts, labels = zip(*rows, strict=True)
        return asdict(measure_texts(texts, selection.judge(texts, labels)[1], fluency))

    shortfall: Counter[str] = Counter()
    for example in examples:
        shortfall[example.label] += selection.lacking(example.number)
    return {
        "rows": len(selection.rows),
        "sampled": selection.sampled,
        "real": measured(real),
        "new": measured(new),
        "by_label": dict(sorted(Counter(row.source.label for row in selection.rows).items())),
        "shortfall": dict(sorted((+shortfall).items())),
        "rejected": dict((+selection.rejected).most_common()),
    }
