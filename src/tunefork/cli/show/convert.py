from rich.console import Console

from tunefork.api.convert import ConvertResult
from tunefork.runtime.errors import counted


def show(result: ConvertResult, console: Console) -> None:
    first, *others = result.files
    files = f"{len(result.files):,} files, {first} to {others[-1]}" if others else first
    tokens = "" if result.tokens is None else f" ({result.tokens:,} tokens)"
    console.print(f"Wrote {counted(result.rows, 'row')}{tokens} to {files}", soft_wrap=True)
    if result.skipped:
        console.print(f"Empty rows skipped: {result.skipped:,}")
    if result.damaged:
        console.print(f"Damaged records skipped: {result.damaged:,}")
