"""What the exports of labelling tools share: tasks that have no annotation, one, or several that may disagree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tunefork.data.chunks import Row, as_rows
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.values import spelled
from tunefork.runtime.errors import counted, listing


@dataclass(frozen=True)
class Export:
    """A tool's rows, which may be saved in any format."""

    name: str
    recognises: Callable[[Part, Sequence[Source]], bool]
    """Takes the rows of the first file, and all the files."""
    read: Callable[[Sequence[Part], Source], Part]
    """Takes the rows of each file, and the first file."""


@dataclass
class Task:
    """One text, and what each annotation says of it. Choices are a tuple."""

    id: Any
    cells: Row
    annotations: list[Row] = field(default_factory=list)


def rows_in(part: Part) -> Iterator[Row]:
    return (row for chunk in part.chunks(Tally()) for row in as_rows(chunk))


def is_blank(cell: Any) -> bool:
    return cell in (None, (), []) or (isinstance(cell, str) and not cell.strip())


def agreed_part(tasks: Sequence[Task], source: Source, labels: Sequence[str]) -> Part:
    """One row a task, with what most of its annotations say. `labels` are the annotated columns, if they are known."""
    columns = dict.fromkeys([*(name for task in tasks for one in task.annotations for name in one), *labels])
    rows, bare = [], []
    outvoted, tied = defaultdict[str, list[Any]](list), defaultdict[str, list[Any]](list)
    for task in tasks:
        rows.append(row := dict(task.cells))
        for column in columns:
            given = [one[column] for one in task.annotations if not is_blank(one.get(column))]
            counts = Counter(map(_key, given))
            row[column] = next((value for value in given if 2 * counts[_key(value)] > len(given)), None)
            if len(counts) > 1:
                (tied if row[column] is None else outvoted)[column].append(task.id)
        if all(is_blank(one.get(column)) for one in task.annotations for column in labels or columns):
            bare.append(task.id)
    for column in columns:
        _unpack_choices(rows, column)

    if bare:
        source.note(f"no label for {_named(bare)}: not annotated, or skipped.")
    for column, ids in tied.items():
        source.note(f"no {column!r} for {_named(ids)}: the annotations disagree, and none has a majority.")
    for column, ids in outvoted.items():
        source.note(f"took the majority's {column!r} for {_named(ids)}, where the annotations disagree.")
    source.findings.annotated = list(labels)
    return Part.surveyed(lambda tally: tally.chunked(rows))


def _key(value: Any) -> frozenset[str]:
    return frozenset(map(spelled, value if isinstance(value, tuple) else [value]))


def _unpack_choices(rows: list[Row], column: str) -> None:
    """Make every label of the column a list if any row has several, and else a single value."""
    has_several = any(isinstance(row[column], tuple) and len(row[column]) > 1 for row in rows)
    for row in (row for row in rows if row[column] is not None):
        choices = row[column] if isinstance(row[column], tuple) else (row[column],)
        row[column] = list(choices) if has_several else choices[0]


def _named(ids: list[Any]) -> str:
    return f"{counted(len(ids), 'task')} (id {listing(ids, most=5)})"
