"""The rows of a command that adds columns to them. They go to the file that was named, or back to the caller."""

import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.api.arguments import Location
from tunefork.api.calls import settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.atomic import full_disk_explained
from tunefork.runtime.processes import is_first

if TYPE_CHECKING:
    from tunefork.data.table import Table

Row = dict[str, Any]
_BYTES_IN_MEMORY = 1 << 20


class KeptRows(Sequence[Row]):
    """Reads like a list of dicts. Past a megabyte they wait in a temporary file, so that memory stays flat."""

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


def open_data(arguments: Mapping[str, Any]) -> "Table":
    """Open DATA and check --out, before seconds go into importing PyTorch and loading a model."""
    from tunefork.data.reading import open_table
    from tunefork.data.writing import check_output

    table = open_table(arguments["data"], settings(ReadOptions, arguments))
    if arguments["out"] is not None:
        check_output(arguments["out"], inputs=table.paths)
    return table


@contextmanager
def row_output(
    table: "Table", out: Location | None, added: Sequence[str]
) -> Iterator[tuple[Callable[[Sequence[Mapping[str, Any]], Sequence[Sequence[Any]]], None], KeptRows | None]]:
    """Yield a function that takes input rows and their values of the `added` columns, and the rows that are kept."""
    from tunefork.data.examples import make_room
    from tunefork.data.writing import open_writer

    names = make_room(table.columns, added)

    def joined(rows: Sequence[Mapping[str, Any]], values: Sequence[Sequence[Any]]) -> list[Row]:
        if any(old != new for old, new in names.items()):
            rows = [{names[name]: value for name, value in row.items()} for row in rows]
        return [dict(row, **dict(zip(added, new, strict=True))) for row, new in zip(rows, values, strict=True)]

    if not is_first():
        yield lambda rows, values: None, None
    elif out is None:
        kept = KeptRows()
        yield lambda rows, values: kept.extend(joined(rows, values)), kept
    else:
        with open_writer(out, inputs=table.paths) as writer:
            yield lambda rows, values: writer.write(joined(rows, values)), None
