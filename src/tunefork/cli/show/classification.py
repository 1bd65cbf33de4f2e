"""Prints the results of the commands that train, run and measure a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import show_tuned, with_interval
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.classification.metrics import LabelScore, Scores
    from tunefork.classification.streaming import Classified
    from tunefork.classification.tuning import TunedClassifier

SHOWN_ROWS, SHOWN_LABELS = 20, 12
MOST_COLUMNS, SHOWN_CONFUSIONS = 12, 15


def show_tune_classifier(result: TunedClassifier, console: Console) -> None:
    if result.accuracy is None:
        console.print(
            "There is no accuracy to give, for lack of real rows that did not shape it. Name some with --eval."
        )
    else:
        rows = f"{result.measured_rows:,} {'rows' if result.cross_validated else 'held-out rows'}"
        _show_figures(result, rows, ", by cross-validation" * result.cross_validated, console)
        if result.cross_validated and result.synthetic_rows:
            console.print("These figures are without the model-written rows. To measure what those add, give --eval.")
    show_tuned(result, console)


def show_classify(result: Classified, console: Console) -> None:
    if result.output and result.rows == 1:
        _show_prediction(result.output[0], console)
        return
    if result.output:
        text = Column("row", no_wrap=True, ratio=1)
        predicted = Column("prediction", max_width=console.width // 3, overflow="fold")
        table = Table(predicted, Column("confidence", justify="right"), text, box=None, pad_edge=False, expand=True)
        for row in result.output[:SHOWN_ROWS]:
            names = list(row)
            given = max((str(row[name] or "") for name in names[: names.index("prediction")]), key=len)
            confidence = "" if row.get("confidence") is None else f"{row['confidence']:.3f}"
            mark = " (off topic)" if row.get("off_topic") is True else ""
            table.add_row(_spelled(row["prediction"]) + mark, confidence, given)
        console.print(table, "")
    counts = sorted(result.by_label.items(), key=lambda entry: -entry[1])
    listed = ", ".join(f"{count:,} {label}" for label, count in counts[:SHOWN_LABELS])
    console.print(f"{counted(result.rows, 'row')}{': ' * bool(listed)}{listed}{', ...' * (len(counts) > SHOWN_LABELS)}")
    if result.off_topic:
        console.print(f"Off topic, and so like none of the labels: {result.off_topic:,}")
    if result.out:
        console.print(f"Wrote them to {result.out}", soft_wrap=True)
    elif result.rows > SHOWN_ROWS:
        console.print("Give --out to write them all.")


def _show_prediction(row: Mapping[str, Any], console: Console) -> None:
    """The answer for a single text, and under --probabilities the likeliest labels."""
    confidence = "" if row.get("confidence") is None else f" (confidence {row['confidence']:.3f})"
    mark = ", but off topic" if row.get("off_topic") is True else ""
    console.print(f"{_spelled(row['prediction'])}{confidence}{mark}", style="bold", soft_wrap=True)
    added = list(row)[list(row).index("prediction") :]
    shares = [(row[name], name.removeprefix("p_")) for name in added if name.startswith("p_") and row[name] is not None]
    for share, label in sorted(shares, reverse=True)[:SHOWN_LABELS]:
        console.print(f"  {share:.3f}  {label}", soft_wrap=True)


def show_evaluate_classifier(result: Scores, console: Console) -> None:
    matrix = _confusion(result) if len(result.labels) <= MOST_COLUMNS else None
    unlimited = console.options.update_width(10_000)
    if not result.confusion:
        few = len(result.labels) <= 2 * SHOWN_LABELS
        weakest = sorted(result.labels, key=lambda score: score.f1)[:SHOWN_LABELS]
        console.print(_by_label(result.labels, "label") if few else _by_label(weakest, "weakest labels"))
    elif matrix and console.measure(matrix, options=unlimited).maximum <= console.width:
        console.print(_by_label(result.labels, "label"), matrix)
    else:
        weakest = sorted(result.labels, key=lambda score: score.f1)[:SHOWN_LABELS]
        console.print(_by_label(weakest, "weakest labels"), _commonest_mistakes(result))
    _show_figures(result, counted(result.rows, "row"), "", console)
    if result.wrongly_marked is not None:
        caught = f", and {result.none_caught:.1%} of the {result.none_rows:,} of no label" if result.none_rows else ""
        console.print(f"Marked as off topic: {result.wrongly_marked:.1%} of these rows{caught}")


def _show_figures(result: TunedClassifier | Scores, rows: str, how: str, console: Console) -> None:
    share = with_interval(result.accuracy or 0.0, result.interval, ".1%", of=rows)
    if result.micro_f1 is None:
        calibration = "" if result.calibration_error is None else f", calibration error {result.calibration_error:.3f}"
        first, second = f"Accuracy {share}{how}", f"Macro F1 {result.macro_f1:.3f}{calibration}"
    else:
        first = f"Micro F1 {result.micro_f1:.3f}, macro F1 {result.macro_f1:.3f}{how}"
        second = f"All labels right and no other: {share}"
    console.print(first, style="bold", soft_wrap=True)
    console.print(second, soft_wrap=True)


def _spelled(prediction: object) -> str:
    """A label, a score, or a list of either."""
    if isinstance(prediction, list):
        return ", ".join(map(_spelled, prediction)) or "(none)"
    return f"{prediction:.4g}" if isinstance(prediction, float) else str(prediction or "")


def _by_label(scores: Sequence[LabelScore], title: str) -> Table:
    table = _table(title, "rows", "precision", "recall", "F1")
    for score in scores:
        shares = (f"{value:.3f}" for value in (score.precision, score.recall, score.f1))
        table.add_row(score.label, f"{score.rows:,}", *shares)
    return table


def _confusion(result: Scores) -> Table:
    labels = [score.label for score in result.labels]
    table = _table("true \\ predicted", *labels)
    for label, row in result.confusion.items():
        table.add_row(label, *(f"{row[other]:,}" if other in row else "." for other in labels))
    return table


def _commonest_mistakes(result: Scores) -> Table:
    cells = [(count, label, other) for label, row in result.confusion.items() for other, count in row.items()]
    table = _table("most confused", "rows")
    for count, label, other in sorted((cell for cell in cells if cell[1] != cell[2]), reverse=True)[:SHOWN_CONFUSIONS]:
        table.add_row(f"{label} taken for {other}", f"{count:,}")
    return table


def _table(first: str, *others: str) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in others)
    return Table(Column(first, overflow="fold"), *numbers, box=box.SIMPLE_HEAD, pad_edge=False)
