"""Prints the results of the commands that train, run and measure a classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import show_tuned, with_interval
from tunefork.runtime.errors import counted, visible

if TYPE_CHECKING:
    from tunefork.classification.labelled import Scores
    from tunefork.classification.streaming import Classified
    from tunefork.classification.tuning import TunedClassifier

SHOWN_ROWS, SHOWN_LABELS = 20, 12
MOST_COLUMNS, SHOWN_CONFUSIONS = 12, 15


def show_tune_classifier(result: TunedClassifier, console: Console) -> None:
    if result.accuracy is not None:
        rows = f"{result.measured_rows:,} {'rows, by cross-validation' if result.cross_validated else 'held-out rows'}"
        console.print(f"Accuracy {result.accuracy:.1%} and macro F1 {result.macro_f1:.3f} on {rows}", style="bold")
    show_tuned(result, console)


def show_classify(result: Classified, console: Console) -> None:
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


def show_evaluate_classifier(result: Scores, console: Console) -> None:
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
