"""The new rows as a file, and how they compare with the real ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tunefork.augmentation.draws import Draw
from tunefork.augmentation.measures import measure_rows
from tunefork.augmentation.real_rows import RealRows, save_preview
from tunefork.augmentation.selection import NewRow, Selection
from tunefork.augmentation.writers import Writer
from tunefork.classification.rows import is_synthetic
from tunefork.data.chunks import in_chunks, text_schema
from tunefork.data.declared import declared_numbers
from tunefork.data.examples import Example, ExampleReader, evenly_spaced, make_room, paired
from tunefork.data.label_sets import members
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.values import NUMBER, spelled, text_of, unboxed
from tunefork.data.writing import open_writer
from tunefork.generation.rewards import Judge
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.processes import on_first

ADDED_COLUMNS = ("source_row", "confidence")
COMPARED_ROWS, SHOWN_ROWS = 1000, 24


class OutputRow(NamedTuple):
    """A new row as an output has it now, which may be after a person's review."""

    text: str
    label: str
    source_row: int  # 0 if it has none, as is the next
    confidence: float
    first: str | None = None  # of a pair


def publish(selection: Selection, rows: RealRows, draw: Draw, judge: Judge, writer: Writer) -> None:
    """Write the selected rows to --out, and record them in the work folder."""
    summary, names = _summary(selection, rows, judge, writer), names_of(rows)
    shown = evenly_spaced(selection.rows, SHOWN_ROWS, lambda row: row.source.label)
    preview = [
        (row.source, {"label": names[row.source.label], "text": row.text, "confidence": row.confidence})
        for row in shown
    ]
    save_preview(draw.work, draw.files.preview, preview)
    _write(selection.rows, rows, draw, summary)


def names_of(rows: RealRows) -> dict[str, str]:
    """Each label as the data spells it, and each set of labels as a text that is read as that set."""
    if rows.reader.sets is None:
        return rows.names
    return {label: spelled(unboxed(cell)) if text_of(cell) else label for label, cell in rows.spellings.items()}


def output_columns(rows: RealRows) -> list[str]:
    """The names of an output's columns for a pair's first text, if any, and for the text and the label."""
    return list(make_room(_taken(rows), ADDED_COLUMNS).values())


def _taken(rows: RealRows) -> list[str]:
    return [column for column in (rows.first_column, rows.text_column, rows.label_column) if column]


def read_new_rows(path: Path, rows: RealRows, *, with_input: bool) -> list[OutputRow]:
    """All rows of an output but the real ones of --with-input."""
    table, (*texts, label) = open_table(path, ReadOptions()), output_columns(rows)
    if lacking := [column for column in (*texts, label) if column not in table.columns]:
        raise TuneforkError(f"{path} no longer has the column {listing(lacking)}", "Give it its old name back.")
    reader = ExampleReader(table, texts[0], label, pair=rows.first_column and texts[1], sets=rows.reader.sets)
    examples = [one for one in reader if is_synthetic(one) or not with_input]
    named = {str(number): key for key, number in declared_numbers(rows.examples).items()}
    if not any(one.label in rows.spellings for one in examples):  # it has the numbers of the declared names
        examples = [replace(one, label=named.get(one.label, one.label)) for one in examples]
    names = rows.names
    if stranger := next((one for one in examples if not names.keys() >= {*members(one.label)}), None):
        problem = f"the label {stranger.label!r} ({path}, row {stranger.number}) is not among those of DATA"
        raise TuneforkError(problem, f"DATA has {listing(names)}.", "Correct it, or remove the row.")
    return [
        OutputRow(e.text, e.label, int(_number(e, "source_row")), _number(e, "confidence"), e.first) for e in examples
    ]


def _number(example: Example, column: str) -> float:
    return float(cell) if NUMBER.fullmatch(cell := text_of(example.row.get(column)).strip()) else 0.0


@on_first
def _write(new_rows: Sequence[NewRow], rows: RealRows, draw: Draw, summary: dict[str, Any]) -> None:
    real = rows.examples if draw.options.wanted.with_input else []
    columns = dict.fromkeys([*_taken(rows), *ADDED_COLUMNS])
    texts = [paired(row.source.first, row.text) for row in new_rows]
    with open_writer(
        draw.options.out,
        schema=None if new_rows or real else text_schema(columns),  # there is no row to take the columns from
        before_rename=lambda output: draw.record(output, texts, summary),
    ) as writer:
        for block in in_chunks(_output_rows(new_rows, rows, real)):
            writer.write(block)


def _output_rows(new_rows: Sequence[NewRow], rows: RealRows, real: Sequence[Example]) -> Iterator[dict[str, Any]]:
    """The `real` rows with all their columns, then the new ones, which alone have a source row and a confidence."""
    taken = _taken(rows)
    names = make_room([column for column in rows.reader.table.columns if real or column in taken], ADDED_COLUMNS)
    blank = dict.fromkeys([*names.values(), *ADDED_COLUMNS])
    for example in real:
        yield blank | {names[column]: value for column, value in example.row.items()}
    for row in new_rows:
        added = dict(zip(ADDED_COLUMNS, (row.source.number, round(row.confidence, 4)), strict=True))
        cells = {column: row.text if column == rows.text_column else row.source.row[column] for column in taken}
        yield blank | {names[column]: cell for column, cell in cells.items()} | added


def _summary(selection: Selection, rows: RealRows, judge: Judge, writer: Writer) -> dict[str, Any]:
    """Counts and measures, as JSON values. Variety falls as rows are added, so equal numbers of rows are compared."""
    examples, names = rows.examples, names_of(rows)
    count, measures = min(len(selection.rows), len(examples), COMPARED_ROWS), dict.fromkeys(["real", "new"])
    if count:
        real = evenly_spaced(examples, count, lambda example: example.label)
        texts, new = [example.text for example in real], evenly_spaced(selection.rows, count, lambda r: r.source.label)
        agrees = judge([example.input for example in real], [example.label for example in real])[1].tolist()
        measures["real"] = vars(measure_rows(list(zip(texts, agrees, strict=True)), writer))
        measures["new"] = vars(measure_rows([(row.text, True) for row in new], writer))
    by_label = Counter(row.source.label for row in selection.rows)
    return measures | {
        "rows": len(selection.rows),
        "sampled": len(selection.rows) + selection.rejected.total(),
        "by_label": {names[label]: count for label, count in sorted(by_label.items())},
        "shortfall": {names[label]: count for label, count in sorted(selection.shortfall.items())},
        "rejected": dict(selection.rejected.most_common()),
    }
