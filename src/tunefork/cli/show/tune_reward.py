from rich.console import Console

from tunefork.api.tune_reward import RewardTuned
from tunefork.cli.show.measures import measures_table
from tunefork.cli.show.phrases import steps_at_pace


def show(result: RewardTuned, console: Console) -> None:
    console.print(measures_table({"before": result.before, "after": result.after}))
    steps = steps_at_pace(result.steps, result.seconds_per_step)
    console.print(f"\n{steps}. The model is in {result.out}", soft_wrap=True)
