"""The result of a supervised `tune` command."""

from rich.console import Console

from tunefork.api.tuning import Tuned
from tunefork.cli.show.phrases import steps_at_pace


def show(result: Tuned, console: Console) -> None:
    if result.steps:
        steps = steps_at_pace(result.steps, result.seconds_per_step)
        loss = "" if result.loss is None else f", final loss {result.loss:.4g}"
        console.print(f"{steps} on {result.rows:,} rows{loss}")
    if result.steps and result.eval_before is not None and result.eval_after is not None:
        kept = f"the weights of step {result.best_step:,}" if result.best_step else "the starting weights"
        console.print(f"{result.metric}: {result.eval_before:.4g} before, {result.eval_after:.4g} with {kept}")
    console.print(f"Saved to {result.out}", soft_wrap=True)
