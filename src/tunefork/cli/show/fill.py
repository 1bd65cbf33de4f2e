import math

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.fill import FillResult
from tunefork.runtime.errors import visible

ROWS_SHOWN = 50


def show(result: FillResult, console: Console) -> None:
    if result.texts > 1 and result.output is None:
        console.print(f"Filled {result.texts:,} texts")
        return
    fills = [(fill.logprob, fill.words, fill.text) for fill in result.fills]
    if result.texts > 1 and result.output is not None:
        fills = [(row["logprob"], row["fills"][0]["words"], row["filled"]) for row in result.output[:ROWS_SHOWN]]
    numbers = (Column(name, justify="right") for name in ("probability", "logprob"))
    table = Table(*numbers, "fill", "text", box=box.SIMPLE_HEAD)
    for logprob, words, text in fills:
        table.add_row(f"{math.exp(logprob):.4f}", f"{logprob:.3f}", visible(", ".join(words)), visible(text))
    console.print(table)
    if result.texts > ROWS_SHOWN:
        console.print(f"These are the first {ROWS_SHOWN} of {result.texts:,} texts. --out writes them all.")
