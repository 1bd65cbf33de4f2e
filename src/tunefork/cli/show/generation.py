"""Prints the results of `tune reward` and `generate`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from tunefork.cli.show.parts import measures_table, steps_at_pace
from tunefork.runtime.errors import visible

if TYPE_CHECKING:
    from tunefork.generation.streaming import Generated
    from tunefork.generation.tuning import RewardTuned


def show_tune_reward(result: RewardTuned, console: Console) -> None:
    console.print(measures_table({"before": result.before, "after": result.after}))
    steps = steps_at_pace(result.steps, result.seconds_per_step)
    console.print(f"\n{steps}. The model is in {result.out}", soft_wrap=True)


def show_generate(result: Generated, console: Console) -> None:
    if result.output is None:
        console.print(f"Wrote {result.rows:,} rows to {result.out}", soft_wrap=True)
    for number, row in enumerate(result.output or []):
        if number:
            console.rule(characters="-", style="dim")
        console.print("\n".join(map(visible, row["completion"].split("\n"))), soft_wrap=True)
