from rich import box
from rich.console import Console
from rich.table import Column, Table

from tunefork.api.evaluate_events import EventScore, EventsEvaluated
from tunefork.runtime.errors import counted, visible


def show(result: EventsEvaluated, console: Console) -> None:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("gold", "answers", "recall", "precision", "F1"))
    table = Table(Column("type", overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
    for kind, score in result.classes.items():
        table.add_row(visible(kind), *_cells(score))
    table.add_row("all", *_cells(result), style="bold")
    console.print(table)
    roles = "Theme and Cause only" if result.task1 else "every role"
    documents = counted(result.documents, "document")
    console.print(f"{result.mode.capitalize()} F1 {result.f1:.3f} on {documents}, {roles}", soft_wrap=True)


def _cells(score: EventScore) -> list[str]:
    shares = (f"{share:.3f}" for share in (score.recall, score.precision, score.f1))
    return [f"{score.gold:,}", f"{score.answer:,}", *shares]
