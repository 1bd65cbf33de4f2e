"""Prints the results of `augment` and `demo`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import measures_table
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.augmentation.result import Augmented
    from tunefork.augmentation.trial import Estimate, Trial

SHOWN_ROWS = 8


def show_augment(result: Augmented, console: Console) -> None:
    if result.eval:
        _show_trial(result.eval, console)
    if result.preview:
        firsts = ["first"] * ("first" in result.preview[0])
        rows = Table("label", *["first text"] * len(firsts), "new row", box=None, pad_edge=False)
        for row in result.preview[:: -(-len(result.preview) // SHOWN_ROWS)]:
            rows.add_row(*(row[key] for key in ("label", *firsts, "text")))
        console.print(rows, "")
    if result.new:
        console.print(measures_table({"real rows": result.real, "new rows": result.new}, without="perplexity"), "")
    if result.judge and result.judge.accuracy is not None:
        doubt = "" if result.judge.trusted else ", which is too low to trust"
        micro = result.judge.micro_f1
        name, figure = ("accuracy", f"{result.judge.accuracy:.1%}") if micro is None else ("micro F1", f"{micro:.3f}")
        console.print(f"The judge's {name} on real rows that it had not seen is {figure}{doubt}.")
    if result.steps and result.before and result.after and result.before.kept is not None:
        change = f"from {result.before.kept:.0%} to {result.after.kept:.0%}"
        console.print(f"Tuning took the share of samples that pass {change}.")
    short = f", {sum(result.shortfall.values()):,} fewer than wanted," if result.shortfall else ""
    wrote = f"Wrote {counted(result.rows, 'new row')}{short} from {result.sampled:,} samples to {result.out}"
    console.print(wrote, soft_wrap=True)
    console.print(f"Review them: {result.review}", soft_wrap=True)
    console.print(f"Report: {result.report}", soft_wrap=True)


def _show_trial(trial: Trial, console: Console) -> None:
    from tunefork.augmentation.trial import ARMS, CLASSIFIERS, METRICS

    for place, (kind, verdict) in enumerate(trial.classifiers.items()):
        console.print(f"{CLASSIFIERS[kind]}: {verdict.in_words}.", style="" if place else "bold")
    metric = METRICS[trial.metric]
    columns = (Column(CLASSIFIERS[kind], justify="right") for kind in trial.classifiers)
    table = Table(f"{metric} in % on {trial.rows:,} rows", *columns, box=None, pad_edge=False)
    for arm, title in ARMS.items():
        table.add_row(title, *(_in_percent(verdict.scores.get(arm)) for verdict in trial.classifiers.values()))
    console.print("", table, "")


def _in_percent(score: Estimate | None) -> str:
    return f"{100 * score.value:.1f} ({100 * score.interval[0]:.1f}-{100 * score.interval[1]:.1f})" if score else ""


show_demo = show_augment
