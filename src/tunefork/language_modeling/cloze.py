"""The job of `fill`: the best fills for the masks of one text, or of each text in a table."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tunefork.data.chunks import Row
from tunefork.data.columns import find_column, named_column
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.data.writing import Location
from tunefork.language_modeling.blanks import Blanked, Blanks
from tunefork.language_modeling.corpus import joined
from tunefork.language_modeling.filling import Fill, Filler
from tunefork.models.fast.dense import packed, unpacked
from tunefork.models.loading.recent import load_again
from tunefork.models.masked import MaskedModel
from tunefork.runs.rows import RowOptions, row_output
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import progress, warn

COLUMNS = ("filled", "logprob", "fills")
MOST_BEAMS = 10_000
ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class FillOptions(RowOptions):
    out: Location | None
    text: str | None
    description: str | None
    pair_layout: str
    candidates: Sequence[str]
    top: int | None
    beams: int


@dataclass(frozen=True)
class FillResult:
    fills: list[Fill]  # of the first text, best first
    texts: int
    truncated: int
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # of a table, where no `out` was named


def run(options: FillOptions) -> FillResult:
    for name, count in (("--top", options.top), ("--beams", options.beams)):
        if count is not None and not 1 <= count <= MOST_BEAMS:
            raise TuneforkError(f"{name} is {count}", f"It must be from 1 to {MOST_BEAMS:,}.")
    is_text = isinstance(options.data, str) and not _names_a_file(options.data)
    if is_text and options.out is not None:
        row = {"text": options.data} | ({"description": options.description} if options.description else {})
        options = replace(options, data=[row], text="text", description="description" if options.description else None)
    table = None if is_text and options.out is None else options.open_data(options.out)

    compute = options.compute()
    loaded = load_again(options.model, "masked", compute.device, options.tokenizer)
    blanks, top = Blanks(loaded, options.candidates, options.pair_layout), options.top or len(options.candidates) or 5
    filler = Filler(MaskedModel(loaded.model, compute), blanks, top, options.beams)
    if table is None:
        blanked = blanks.read(str(options.data), str(options.description or ""), "the text")
        # The caller's own model may change between calls, and packing its weights anew for one text would not pay.
        with packed() if isinstance(options.model, str | os.PathLike) else unpacked():
            result = FillResult(filler.fill([blanked])[0], 1, int(blanked.truncated), None)
    else:
        result = _fill_table(table, filler, options)
    if result.truncated:
        length = loaded.limits.length
        warn(f"{result.truncated:,} of {result.texts:,} texts were cut around their masks to {length:,} tokens")
    return result


def _fill_table(table: Table, filler: Filler, options: FillOptions) -> FillResult:
    blanks, text = filler.blanks, options.text
    paired = None if options.description is None else named_column(table, "description", str(options.description))
    others = [column for column in table.columns if column != paired]
    masked = [column for column in others if any(blanks.pattern.search(text_of(row[column])) for row in table.head)]
    column = masked[0] if text is None and len(masked) == 1 else find_column(table, "text", text, besides=[paired])

    def read() -> Iterator[tuple[Row, Blanked]]:
        for number, row in enumerate(islice(table.rows(), options.limit), 1):
            place = f"{table.name}, row {number}"
            yield row, blanks.read(joined(row[column], place), joined(row[paired], place) if paired else "", place)

    cut = Counter(blanked.truncated for _, blanked in read())  # this refuses a row that cannot be filled, before any is
    first: list[Fill] = []
    with row_output(table, options.out, COLUMNS) as (write, kept), progress("Filling", cut.total()) as advance:
        pairs = read()
        while chunk := list(islice(pairs, ROWS_AT_ONCE)):
            found = filler.fill([blanked for _, blanked in chunk])
            values = [(fills[0].text, fills[0].logprob, [asdict(one) for one in fills]) for fills in found]
            write([row for row, _ in chunk], values)
            first = first or found[0]
            advance(len(chunk))
    return FillResult(first, cut.total(), cut[True], kept)


def _names_a_file(data: str) -> bool:
    """One word with a file's ending is taken for a file even if there is none, so that the error says so."""
    if data == "-" or os.path.exists(data):  # noqa: PTH110 - Path.exists raises on a long text
        return True
    is_plain = not any(mark in data.lower() for mark in ("<mask>", "[mask]", " ", "\n"))
    return is_plain and bool(Path(data).suffix[1:].isalnum() or "*" in data)
