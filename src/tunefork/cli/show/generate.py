from rich.console import Console

from tunefork.api.generate import Generated
from tunefork.runtime.errors import visible


def show(result: Generated, console: Console) -> None:
    if result.output is None:
        console.print(f"Wrote {result.rows:,} rows to {result.out}", soft_wrap=True)
    for number, row in enumerate(result.output or []):
        if number:
            console.rule(characters="-", style="dim")
        console.print("\n".join(map(visible, row["completion"].split("\n"))), soft_wrap=True)
