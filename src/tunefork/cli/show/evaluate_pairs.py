from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.evaluate_pairs import PairsResult
from tunefork.cli.show.phrases import with_interval
from tunefork.runtime.errors import counted, visible


def show(result: PairsResult, console: Console) -> None:
    if result.groups:
        table = Table("group", *(Column(name, justify="right") for name in ("pairs", "accuracy")), box=box.SIMPLE_HEAD)
        for group in result.groups:
            table.add_row(visible(group.name), f"{group.pairs:,}", f"{group.accuracy:.1%}")
        console.print(table)
    summary = with_interval(result.accuracy, result.interval, ".1%", of=counted(result.pairs, "pair"))
    console.print(f"Accuracy by {result.method}: {summary}", style="bold", soft_wrap=True)
    if result.ties:
        console.print(f"Ties, counted as wrong: {result.ties:,}")
