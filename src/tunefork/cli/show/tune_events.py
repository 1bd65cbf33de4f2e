from rich.console import Console

from tunefork.api.tune_events import EventsTuned


def show(result: EventsTuned, console: Console) -> None:
    pace = f" of {result.seconds_per_step:.2f} s" if result.seconds_per_step else ""
    console.print(f"Trained on {result.rows:,} sentences of {result.documents:,} documents")
    console.print(f"Approximate F1 on {result.held_out:,} held-out document{'s' * (result.held_out != 1)}:")
    console.print(f"  {result.pretrained_f1:.3f} after pretraining ({result.steps:,} steps{pace})")
    if result.reinforced_f1 is not None:
        verdict = "" if result.reinforced_f1 > result.pretrained_f1 else "; no better, so not kept"
        console.print(f"  {result.reinforced_f1:.3f} after reinforcement ({result.reinforce_steps:,} steps{verdict})")
    console.print(f"Saved to {result.out}", soft_wrap=True)
