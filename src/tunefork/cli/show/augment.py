from rich.console import Console
from rich.table import Table

from tunefork.api.augment import Augmented
from tunefork.cli.show.measures import measures_table
from tunefork.cli.show.terminal import visible

SHOWN_ROWS = 8


def show(result: Augmented, console: Console) -> None:
    if result.preview:
        rows = Table("label", "new row", box=None, pad_edge=False)
        for row in result.preview[:: -(-len(result.preview) // SHOWN_ROWS)]:
            rows.add_row(visible(row["label"]), visible(row["text"]))
        console.print(rows, "")
    console.print("Unfiltered samples for held-out rows", style="bold")
    console.print(measures_table({"before tuning": result.before, "after": result.after}, without="reward"), "")
    if result.new:
        console.print("What was written", style="bold")
        console.print(measures_table({"real rows": result.real, "new rows": result.new}), "")
    short = f", {sum(result.shortfall.values()):,} fewer than wanted," if result.shortfall else ""
    console.print(
        f"Wrote {result.rows:,} new rows{short} from {result.sampled:,} samples to {result.out}", soft_wrap=True
    )
    console.print(f"Report: {result.report}", soft_wrap=True)
