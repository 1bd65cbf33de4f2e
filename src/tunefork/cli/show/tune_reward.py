from rich.console import Console

from tunefork.api.tune_reward import RewardTuned
from tunefork.cli.show.measures import measures_table


def show(result: RewardTuned, console: Console) -> None:
    console.print(measures_table({"before": result.before, "after": result.after}))
    pace = f" of {result.seconds_per_step:.2f} s" if result.seconds_per_step else ""
    console.print(f"\n{result.steps:,} steps{pace}. The model is in {result.out}", soft_wrap=True)
