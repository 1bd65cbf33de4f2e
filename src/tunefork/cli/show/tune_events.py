from rich.console import Console

from tunefork.api.tune_events import EventsTuned
from tunefork.cli.show.phrases import steps_at_pace
from tunefork.runtime.errors import counted


def show(result: EventsTuned, console: Console) -> None:
    steps = steps_at_pace(result.steps, result.seconds_per_step)
    console.print(f"Trained on {counted(result.rows, 'sentence')} of {counted(result.documents, 'document')}")
    console.print(f"Approximate F1 on {counted(result.held_out, 'held-out document')}:")
    console.print(f"  {result.pretrained_f1:.3f} after pretraining ({steps})")
    if result.reinforced_f1 is not None:
        verdict = "" if result.reinforced_f1 > result.pretrained_f1 else "; no better, so not kept"
        more = counted(result.reinforce_steps, "step")
        console.print(f"  {result.reinforced_f1:.3f} after reinforcement ({more}{verdict})")
    console.print(f"Saved to {result.out}", soft_wrap=True)
