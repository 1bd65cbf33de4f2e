from rich.console import Console
from rich.table import Column, Table

from tunefork.api.classify import Classified
from tunefork.runtime.errors import visible

SHOWN_ROWS, SHOWN_LABELS = 20, 12


def show(result: Classified, console: Console) -> None:
    if result.output:
        text = Column("row", no_wrap=True, ratio=1)
        table = Table("prediction", Column("confidence", justify="right"), text, box=None, pad_edge=False, expand=True)
        for row in result.output[:SHOWN_ROWS]:
            names = list(row)
            given = max((str(row[name] or "") for name in names[: names.index("prediction")]), key=len)
            confidence = "" if row["confidence"] is None else f"{row['confidence']:.3f}"
            table.add_row(visible(row["prediction"] or ""), confidence, visible(given))
        console.print(table, "")
    counts = sorted(result.by_label.items(), key=lambda entry: -entry[1])
    listed = ", ".join(f"{count:,} {visible(label)}" for label, count in counts[:SHOWN_LABELS])
    console.print(f"{result.rows:,} rows: {listed}{', ...' * (len(counts) > SHOWN_LABELS)}")
    if result.out:
        console.print(f"Wrote them to {result.out}", soft_wrap=True)
    elif result.rows > SHOWN_ROWS:
        console.print("Give --out to write them all.")
