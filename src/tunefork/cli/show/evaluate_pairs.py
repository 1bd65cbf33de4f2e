from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.evaluate_pairs import PairsResult
from tunefork.cli.show.terminal import visible


def show(result: PairsResult, console: Console) -> None:
    if result.groups:
        table = Table("group", *(Column(name, justify="right") for name in ("pairs", "accuracy")), box=box.SIMPLE_HEAD)
        for group in result.groups:
            table.add_row(visible(group.name), f"{group.pairs:,}", f"{group.accuracy:.1%}")
        console.print(table)
    low, high = result.interval
    summary = f"{result.accuracy:.1%} of {result.pairs:,} pairs (95 % interval {low:.1%} to {high:.1%})"
    console.print(f"Accuracy by {result.method}: {summary}", style="bold", soft_wrap=True)
    if result.ties:
        console.print(f"Ties, counted as wrong: {result.ties:,}")
