"""Prints the results of `peek` and `convert`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from tunefork.data.values import spelled
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.conversion import ConvertResult
    from tunefork.data.peeking import PeekResult

_LONGEST_VALUE = 200


def show_peek(result: PeekResult, console: Console) -> None:
    console.print(f"{counted(result.rows, 'row')}, {counted(len(result.columns), 'column')}", style="bold")
    console.print(", ".join(_how_it_was_read(result)))
    roles = {result.text: "text", result.label: "label", result.ids: "token ids"}
    columns = Table("", "column", "type", "empty", "used as", box=box.SIMPLE_HEAD)
    for position, name in enumerate(result.columns, 1):
        empty = f"{result.missing[name]:,}" if result.missing[name] else ""
        columns.add_row(str(position), _shortened(name), result.types[name], empty, roles.get(name, ""))
    console.print(columns)

    names = result.columns[: max(1, console.width // 14)]
    rows = Table(*map(_shortened, names), box=box.SIMPLE_HEAD, title="First rows", title_justify="left")
    for row in result.first_rows:
        rows.add_row(*(_shortened(spelled(row[name])) for name in names))
    console.print(rows)
    if len(names) < len(result.columns):
        console.print(f"These are the first {len(names)} columns. --json gives them all.")


def _how_it_was_read(result: PeekResult) -> list[str]:
    facts = [
        len(result.files) > 1 and counted(len(result.files), "file"),
        result.format,
        result.sheet and f"sheet {result.sheet!r}",
        result.encoding,
        result.separator and f"separator {result.separator!r}",
        result.header is not None and ("with a header" if result.header else "no header"),
        result.skipped and f"{counted(result.skipped, 'empty row')} skipped",
        result.damaged and f"{counted(result.damaged, 'damaged record')} skipped",
    ]
    return [str(fact) for fact in facts if fact]


def _shortened(text: str) -> str:
    return text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)


def show_convert(result: ConvertResult, console: Console) -> None:
    first, *others = result.files
    files = f"{len(result.files):,} files, {first} to {others[-1]}" if others else first
    tokens = "" if result.tokens is None else f" ({result.tokens:,} tokens)"
    console.print(f"Wrote {counted(result.rows, 'row')}{tokens} to {files}", soft_wrap=True)
    if result.skipped:
        console.print(f"Empty rows skipped: {result.skipped:,}")
    if result.damaged:
        console.print(f"Damaged records skipped: {result.damaged:,}")
