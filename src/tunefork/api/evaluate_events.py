from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Location
from tunefork.api.calls import command

if TYPE_CHECKING:
    from tunefork.events.evaluation import EventsEvaluated


@command
def evaluate_events(
    predicted: Location,
    *,
    gold: Location,
    mode: Literal["strict", "approximate"] = "approximate",
    task1: bool = False,
    missing: Literal["skip", "count"] = "skip",
    config: Location | None = None,
) -> EventsEvaluated:
    """Score predicted events as the BioNLP shared tasks do.

    Args:
        predicted: A folder or an archive of .a2 or .ann files.
        gold: A folder or an archive of the annotated documents. Required.
        mode: approximate lets a trigger reach about a word further, and asks of a nested event only for its Themes.
        task1: Count only the roles Theme and Cause, as Task 1 of the 2011 shared task did.
        missing: Whether a gold document without a prediction is skipped, or its events count as missed.
    """
    from tunefork.events.evaluation import EvaluationOptions, run

    return run(EvaluationOptions(Path(predicted), Path(gold), mode, task1, missing))
