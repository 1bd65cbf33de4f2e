"""Prints the results of the commands that train, run and measure an event extractor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.cli.show.parts import steps_at_pace
from tunefork.runtime.errors import counted

if TYPE_CHECKING:
    from tunefork.events.evaluation import EventScore, EventsEvaluated
    from tunefork.events.extraction import Extracted
    from tunefork.events.tuning import EventsTuned


def show_tune_events(result: EventsTuned, console: Console) -> None:
    steps = steps_at_pace(result.steps, result.seconds_per_step)
    console.print(f"Trained on {counted(result.rows, 'sentence')} of {counted(result.documents, 'document')}")
    kind = str(result.metric).removesuffix(" F1")  # held-out, or training
    console.print(f"Approximate F1 on {counted(result.held_out, f'{kind} document')}:")
    console.print(f"  {result.pretrained_f1:.3f} after pretraining ({steps})")
    if result.reinforced_f1 is not None:
        verdict = "" if result.reinforced_f1 > result.pretrained_f1 else "; no better, so not kept"
        more = counted(result.reinforce_steps, "step")
        console.print(f"  {result.reinforced_f1:.3f} after reinforcement ({more}{verdict})")
    if result.measured_members < result.members:
        console.print(f"This F1 is of one of {result.members} members. The others also trained on those documents.")
    console.print(f"Saved to {result.out}", soft_wrap=True)


def show_extract(result: Extracted, console: Console) -> None:
    from tunefork.events.extraction import PAGE_FILE

    for row in result.output or []:
        console.print(row["document"], style="bold", soft_wrap=True)
        for event in row["events"]:
            arguments = "".join(
                f", {part['role']} {part['id'] if part['id'].startswith('E') else repr(part['text'])}"
                for part in event["arguments"]
            )
            modifiers = "".join(f" [{name}]" for name in event["modifiers"])
            console.print(f"  {event['id']} {event['type']} {event['text']!r}{arguments}{modifiers}", soft_wrap=True)
    found = f" and {counted(result.entities, 'entity', 'entities')}" if result.entities else ""
    console.print(f"Found {counted(result.events, 'event')}{found} in {counted(result.documents, 'document')}")
    if result.out is not None:
        console.print(f"Wrote them to {result.out}; {PAGE_FILE} there draws them", soft_wrap=True)


def show_evaluate_events(result: EventsEvaluated, console: Console) -> None:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("gold", "answers", "recall", "precision", "F1"))
    table = Table(Column("type", overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
    for kind, score in result.classes.items():
        table.add_row(kind, *_cells(score))
    table.add_row("all", *_cells(result), style="bold")
    table.add_section()
    for kind, score in result.modifiers.items():
        table.add_row(kind, *_cells(score))
    console.print(table)
    roles = "Theme and Cause only" if result.task1 else "every role"
    documents = counted(result.documents, "document")
    console.print(f"{result.mode.capitalize()} F1 {result.f1:.3f} on {documents}, {roles}", soft_wrap=True)
    same = "with Equiv names joined" + (" and other roles dropped" if result.task1 else "")
    reasons = {
        "repeated": f"the same as another, {same}",
        "surplus": "a further match for a gold event that is already found",
        "without_gold": "in a document that has no gold annotations",
    }
    for name, count in result.not_counted.items():
        if count:
            console.print(f"Not counted: {counted(count, 'predicted event')}, {reasons[name]}", soft_wrap=True)


def _cells(score: EventScore) -> list[str]:
    shares = (f"{share:.3f}" for share in (score.recall, score.precision, score.f1))
    return [f"{score.gold:,}", f"{score.answer:,}", *shares]
