"""Phrases and tables that the views of several jobs share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from tunefork.training.job import Tuned

_STYLES = {
    "agreement": ".3f",
    "reward": ".3f",
    "perplexity": ",.1f",
    "distinct_2": ".3f",
    "words": ".1f",
    "repeats": ".3f",
}


def with_interval(value: float, interval: tuple[float, float] | None, style: str, of: str = "") -> str:
    """`0.81 of 40 rows (95 % interval 0.70 to 0.90)`, with the numbers in the format `style`."""
    ends = "" if interval is None else f" (95 % interval {interval[0]:{style}} to {interval[1]:{style}})"
    return f"{value:{style}}{of and f' of {of}'}{ends}"


def steps_at_pace(steps: int, seconds_per_step: float | None) -> str:
    return f"{steps:,} steps" + (f" of {seconds_per_step:.2f} s" if seconds_per_step else "")


def measures_table(columns: Mapping[str, Any], *, without: str = "") -> Table:
    table = Table("", *(Column(title, justify="right") for title in columns), box=None, pad_edge=False)
    for name, style in _STYLES.items():
        values = [getattr(measures, name, None) for measures in columns.values()]
        if name != without and any(value is not None for value in values):
            table.add_row(name.replace("_", "-"), *("" if value is None else format(value, style) for value in values))
    return table


def show_tuned(result: Tuned, console: Console) -> None:
    if result.steps:
        steps = steps_at_pace(result.steps, result.seconds_per_step)
        loss = "" if result.loss is None else f", final loss {result.loss:.4g}"
        console.print(f"{steps} on {result.rows:,} rows{loss}")
    if result.steps and result.eval_before is not None and result.eval_after is not None:
        kept = f"the weights of step {result.best_step:,}" if result.best_step else "the starting weights"
        console.print(f"{result.metric}: {result.eval_before:.4g} before, {result.eval_after:.4g} with {kept}")
    console.print(f"Saved to {result.out}", soft_wrap=True)
