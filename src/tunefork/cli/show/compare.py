from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.compare import CompareResult
from tunefork.cli.show.phrases import with_interval


def show(result: CompareResult, console: Console) -> None:
    sides = (Column(name, justify="right") for name in ("model", "against"))
    table = Table(f"{result.method}, {result.texts:,} rows", *sides, box=box.SIMPLE_HEAD)
    table.add_row("perplexity", f"{result.perplexity:,.3f}", f"{result.against_perplexity:,.3f}")
    if result.bits_per_byte is not None and result.against_bits_per_byte is not None:
        table.add_row("bits per byte", f"{result.bits_per_byte:.4f}", f"{result.against_bits_per_byte:.4f}")
    table.add_row("tokens", f"{result.tokens:,}", f"{result.against_tokens:,}")
    table.add_row("window", f"{result.window:,}", f"{result.against_window:,}")
    console.print(table)
    if result.measure != "perplexity":
        console.print("The tokenizers differ, so only bits per byte can be compared.")
    measure, difference = result.measure.replace("_", " "), with_interval(result.difference, result.interval, "+,.4f")
    console.print(f"Difference in {measure}: {difference}", style="bold", soft_wrap=True)
    console.print(_verdict(result.interval))


def _verdict(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "An interval needs at least two different rows."
    if interval[0] <= 0 <= interval[1]:
        return "These rows do not show which is better."
    return f"The {'first' if interval[1] < 0 else 'second'} is better."
