"""Rows from anywhere, behind one interface."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa

from tunefork.data.chunks import CHUNK_ROWS, Chunk, Row, as_batch, as_rows, conform, mixed_columns, rename, widen
from tunefork.data.declared import Declared, declared_in, declaring, in_words, named_cells, schema_in_words
from tunefork.runtime.errors import listing
from tunefork.runtime.progress import note

HEAD_ROWS = 300


@dataclass
class Findings:
    """How a source is read. With several files, the fields describe the last."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    has_odd_rows: bool = False  # of units, totals or footnotes, which are left out
    takes_folders: bool = False  # whether the rows depend on where the files lie, and not only on their bytes
    annotated: list[str] | None = None
    """In the export of a labelling tool, the columns that are known to be labels. An empty cell is not labelled yet."""
    notes: dict[str, str] = field(default_factory=dict)

    def note(self, place: str, assumption: str) -> None:
        """Tell the user once, however many passes or shards it applies to."""
        if assumption not in self.notes:
            self.notes[assumption] = f"{place}: {assumption}"
            note(self.notes[assumption])


@dataclass
class Tally:
    """What one pass left out, and how many rows it still wants."""

    empty: int = 0
    damaged: int = 0
    wanted: int = sys.maxsize

    @property
    def chunk_rows(self) -> int:
        """The size of the next chunk. Reading past the last wanted row would count the empty ones after it."""
        return min(CHUNK_ROWS, self.wanted)

    def chunked(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        rows = iter(rows)
        while chunk := list(islice(rows, self.chunk_rows)):
            yield chunk


@dataclass(frozen=True)
class Part:
    """What a format makes of a file: its columns, and a function that starts a pass over its rows."""

    schema: pa.Schema
    chunks: Callable[[Tally], Iterator[Chunk]]
    has_rows: bool

    @classmethod
    def surveyed(cls, chunks: Callable[[Tally], Iterator[Chunk]]) -> "Part":
        """Read rows that declare no columns through once, to find all the columns and any fault before work begins."""
        schema = reduce(widen, (as_batch(chunk).schema for chunk in chunks(Tally()) if len(chunk)), pa.schema([]))
        return cls(schema, chunks, has_rows=bool(schema.names))

    def renamed(self, names: Mapping[str, str]) -> "Part":
        if all(old == new for old, new in names.items()):
            return self
        schema = pa.schema([column.with_name(names[column.name]) for column in self.schema])
        schema = declaring(schema, {names[column]: words for column, words in declared_in(self.schema).items()})
        return Part(schema, lambda tally: (rename(chunk, names) for chunk in self.chunks(tally)), self.has_rows)

    def with_cells(self, cells: Row) -> "Part":
        """The part with these cells in every row, but for those whose columns it has already."""
        if not (cells := {name: cell for name, cell in cells.items() if name not in self.schema.names}):
            return self

        def widened(chunk: Chunk) -> Chunk:
            if isinstance(chunk, list):
                return [row | cells for row in chunk]
            for name, cell in cells.items():
                chunk = chunk.append_column(name, pa.repeat(cell, len(chunk)))
            return chunk

        schema = pa.schema([*self.schema, *as_batch([cells]).schema], self.schema.metadata)
        return Part(schema, lambda tally: map(widened, self.chunks(tally)), self.has_rows)

    def in_words(self, declared: Declared) -> "Part":
        """The part with names in place of the numbers of these columns."""
        schema = schema_in_words(self.schema, declared)
        return Part(schema, lambda tally: (in_words(chunk, declared) for chunk in self.chunks(tally)), self.has_rows)


class Table:
    """Rows that stream, and can be read any number of times."""

    def __init__(self, name: str, paths: Sequence[Path], parts: Sequence[Part], findings: Findings) -> None:
        self.name = name
        self.paths = list(paths)
        self.findings = findings
        each = [declared_in(part.schema) for part in parts]
        self.declared = {column: names for own in each for column, names in own.items()}
        schema = reduce(widen, (part.schema for part in parts if part.has_rows))
        shared = declared_in(declaring(schema, self.declared))
        if any(shared.get(column) != names for own in each for column, names in own.items()):
            # The files store their labels differently, so only the names mean the same in all.
            parts, self.declared = [part.in_words(own) for part, own in zip(parts, each, strict=True)], {}
            schema = reduce(widen, (part.schema for part in parts if part.has_rows))
        self.schema: pa.Schema = declaring(schema, self.declared)
        self.columns: list[str] = self.schema.names
        self._parts = parts
        self._tally = Tally()

    @property
    def skipped(self) -> int:
        """Empty rows skipped in the last pass."""
        return self._tally.empty

    @property
    def damaged(self) -> int:
        """Damaged records skipped in the last pass."""
        return self._tally.damaged

    @cached_property
    def head(self) -> list[Row]:
        return [row for chunk in self._chunks(Tally(wanted=HEAD_ROWS)) for row in self._filled(chunk)]

    def chunks(self, limit: int | None = None) -> Iterator[Chunk]:
        """The rows in the form that the source has them, which costs least and retypes nothing."""
        self._tally = Tally(wanted=limit or sys.maxsize)
        return self._chunks(self._tally)

    def rows(self, limit: int | None = None) -> Iterator[Row]:
        """Dicts that have every column, and the values that the source has. Numbers with names are `Named`."""
        for chunk in self.chunks(limit):
            yield from self._filled(chunk)

    def batches(self, limit: int | None = None) -> Iterator[pa.RecordBatch]:
        """Arrow batches that share one schema."""
        if mixed := mixed_columns(self.schema):
            self.findings.note(self.name, f"read {listing(mixed)} as text, since no other type holds all the values.")
        for chunk in self.chunks(limit):
            yield conform(chunk, self.schema)

    def _chunks(self, tally: Tally) -> Iterator[Chunk]:
        for chunk in filter(len, (chunk for part in self._parts for chunk in part.chunks(tally))):
            yield chunk if len(chunk) <= tally.wanted else chunk[: tally.wanted]
            tally.wanted -= len(chunk)
            if tally.wanted <= 0:
                return

    def _filled(self, chunk: Chunk) -> Iterator[Row]:
        blank = dict.fromkeys(self.columns)
        rows, named = (blank | row for row in as_rows(chunk)), named_cells(self.declared).items()
        if not named:
            return rows
        return (row | {name: cells.get(row[name], row[name]) for name, cells in named} for row in rows)
