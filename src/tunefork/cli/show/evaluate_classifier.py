from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.classification.metrics import Scores
from tunefork.cli.show.phrases import with_interval
from tunefork.runtime.errors import counted, visible

MOST_COLUMNS, SHOWN_CONFUSIONS = 12, 15


def show(result: Scores, console: Console) -> None:
    table = _table("label", "rows", "precision", "recall", "F1")
    for score in result.labels:
        shares = (f"{value:.3f}" for value in (score.precision, score.recall, score.f1))
        table.add_row(visible(score.label), f"{score.rows:,}", *shares)
    console.print(table)
    console.print(_confusion(result) if len(result.labels) <= MOST_COLUMNS else _commonest_mistakes(result))
    summary = with_interval(result.accuracy, result.interval, ".1%", of=counted(result.rows, "row"))
    console.print(f"Accuracy {summary}, macro F1 {result.macro_f1:.3f}", style="bold", soft_wrap=True)


def _confusion(result: Scores) -> Table:
    labels = [score.label for score in result.labels]
    table = _table("true \\ predicted", *map(visible, labels))
    for label, row in result.confusion.items():
        table.add_row(visible(label), *(f"{row[other]:,}" if other in row else "." for other in labels))
    return table


def _commonest_mistakes(result: Scores) -> Table:
    cells = [(count, label, other) for label, row in result.confusion.items() for other, count in row.items()]
    table = _table("true", "taken for", "rows")
    for count, label, other in sorted((cell for cell in cells if cell[1] != cell[2]), reverse=True)[:SHOWN_CONFUSIONS]:
        table.add_row(visible(label), visible(other), f"{count:,}")
    return table


def _table(first: str, *others: str) -> Table:
    return Table(first, *(Column(name, justify="right") for name in others), box=box.SIMPLE_HEAD, pad_edge=False)
