"""What the commands that run a model over rows share: their options, and the output of each row with new columns."""

import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from tunefork.data.chunks import Row
from tunefork.data.columns import TEXT
from tunefork.data.examples import make_room
from tunefork.data.opened import OpenedTable
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.table import Table
from tunefork.data.writing import Location, check_output, open_writer
from tunefork.runtime.devices import Compute, inference_compute
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.options import Inference, Options
from tunefork.runtime.processes import is_first
from tunefork.runtime.progress import Advance, progress

FEW_ROWS = 8  # as one call of a loop has
_BYTES_IN_MEMORY = 1 << 20


class RowOptions(Options):
    data: Any
    model: Any
    tokenizer: Any
    limit: int | None
    reading: ReadOptions
    hardware: Inference

    def open_data(self, out: Location | None = None) -> OpenedTable:
        """Open DATA, and refuse an `out` that cannot take its rows."""
        table = open_table(self.data, self.reading)
        if not table.paths:  # rows in memory may come from a loop, which hears only of a column that is a guess
            table.unsaid = [TEXT, *map(self.values().get, ("text", "pair", "ids", "prefix"))]
        if out is not None:
            check_output(out, inputs=table.paths)
        return table

    def compute(self, *other_models: object) -> Compute:
        return inference_compute(self.hardware, self.model, *other_models)


def row_progress(title: str, table: Table, total: int | None = None) -> AbstractContextManager[Advance]:
    """As `progress`, but with no bar for a few rows in memory: it would flicker at each call of a loop."""
    if table.paths or len(table.head) > FEW_ROWS:
        return progress(title, total)
    return nullcontext(lambda count=1, status="": None)


class KeptRows(Sequence[Row]):
    """A sequence of rows. Past a megabyte they wait in a temporary file, so that memory stays flat."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)
        self._starts, self._offsets = [0], [0]
        self._open: tuple[int, list[Row]] = (-1, [])

    def extend(self, rows: list[Row]) -> None:
        self._file.seek(self._offsets[-1])
        with full_disk_explained(Path(tempfile.gettempdir())):
            pickle.dump(rows, self._file)
            self._file.flush()
        self._starts.append(len(self) + len(rows))
        self._offsets.append(self._file.tell())

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        chunk = bisect_right(self._starts, chosen) - 1
        if self._open[0] != chunk:
            self._file.seek(self._offsets[chunk])
            self._open = (chunk, pickle.load(self._file))
        return self._open[1][chosen - self._starts[chunk]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(self[:5]).removesuffix("]") + (f", and {len(self) - 5:,} more]" if len(self) > 5 else "]")


@contextmanager
def row_output(
    table: Table, out: Location | None, added: Sequence[str]
) -> Iterator[tuple[Callable[[Sequence[Mapping[str, Any]], Sequence[Sequence[Any]]], None], KeptRows | None]]:
    """Yield a function that takes input rows and their values of the `added` columns, and the rows that are kept."""
    names = make_room(table.columns, added)

    def joined(rows: Sequence[Mapping[str, Any]], values: Sequence[Sequence[Any]]) -> list[Row]:
        if any(old != new for old, new in names.items()):
            rows = [{names[name]: value for name, value in row.items()} for row in rows]
        return [dict(row, **dict(zip(added, new, strict=True))) for row, new in zip(rows, values, strict=True)]

    with new_rows(table, out) as (write, kept):
        yield lambda rows, values: write(joined(rows, values)), kept


@contextmanager
def new_rows(table: Table, out: Location | None) -> Iterator[tuple[Callable[[list[Row]], None], KeptRows | None]]:
    """Yield a function that takes whole rows of the output, and the rows that are kept."""
    if not is_first():
        yield lambda rows: None, None
    elif out is None:
        kept = KeptRows()
        yield kept.extend, kept
    else:
        with open_writer(out, inputs=table.paths) as writer:
            yield writer.write, None
