"""Prints the results of `augment` and `demo`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import measures_table
from tunefork.runtime.errors import visible

if TYPE_CHECKING:
    from tunefork.augmentation.result import Augmented
    from tunefork.augmentation.trial import Trial

SHOWN_ROWS = 8


def show_augment(result: Augmented, console: Console) -> None:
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
    if result.judge and result.judge.accuracy is not None:
        doubt = "" if result.judge.trusted else ", which is too low to trust"
        console.print(
            f"The judge was trained on the rows. Its held-out accuracy is {result.judge.accuracy:.1%}{doubt}.\n"
        )
    if result.eval:
        _show_trial(result.eval, console)
    short = f", {sum(result.shortfall.values()):,} fewer than wanted," if result.shortfall else ""
    console.print(
        f"Wrote {result.rows:,} new rows{short} from {result.sampled:,} samples to {result.out}", soft_wrap=True
    )
    console.print(f"Report: {result.report}", soft_wrap=True)


def _show_trial(trial: Trial, console: Console) -> None:
    from tunefork.augmentation.trial import ARMS, CLASSIFIERS

    metric = "Accuracy" if trial.metric == "accuracy" else "Macro F1"
    console.print(f"Did it help? {metric} in % on {trial.rows:,} rows, with 95 % intervals", style="bold")
    columns = (Column(CLASSIFIERS[kind], justify="right") for kind in trial.classifiers)
    table = Table("A linear classifier, trained on", *columns, box=None, pad_edge=False)
    for arm, title in ARMS.items():
        scores = [verdict.scores[arm] for verdict in trial.classifiers.values()]
        table.add_row(
            title, *(f"{100 * s.value:.1f} ({100 * s.interval[0]:.1f}-{100 * s.interval[1]:.1f})" for s in scores)
        )
    console.print(table)
    for kind, verdict in trial.classifiers.items():
        console.print(f"{CLASSIFIERS[kind]}: {verdict.in_words}.")
    console.print()


show_demo = show_augment
