"""What the `tune` commands share: the checks of their options, how long they train, and what they give."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tunefork.api.calls import settings
from tunefork.runtime.errors import TuneforkError

if TYPE_CHECKING:
    from tunefork.training.loop import Schedule

MEASUREMENTS = 8  # in a run, unless --eval-every says otherwise


@dataclass(frozen=True)
class Tuned:
    steps: int
    seconds_per_step: float | None
    loss: float | None  # the mean over the last tenth of the steps
    metric: str | None  # what `eval_before` and `eval_after` are; all four are None where nothing was measured
    eval_before: float | None
    eval_after: float | None  # of the weights that were saved
    best_step: int | None
    rows: int
    skipped: int
    out: str


def check_length(arguments: Mapping[str, Any]) -> None:
    if arguments.get("steps") is not None and arguments.get("epochs") is not None:
        raise TuneforkError("both --steps and --epochs were given", "Give one of them, to say how long to train.")


def check_samples(samples: int) -> None:
    if samples < 2:
        raise TuneforkError(
            f"--samples is {samples}", "It must be at least 2: each sample is judged against the others."
        )


def schedule_for(arguments: Mapping[str, Any], rows: int, default_lr: float, *, epochs: float = 1.0) -> Schedule:
    """`--steps`, or else `--epochs` (by default `epochs`) over `rows`, with dropout on."""
    from tunefork.training import weights
    from tunefork.training.loop import Schedule

    steps = arguments.get("steps")
    if steps is None:
        steps = math.ceil((arguments.get("epochs") or epochs) * rows / arguments["batch_size"])
    lr = arguments.get("lr") or weights.default_lr(default_lr, arguments.get("lora"))
    return settings(Schedule, arguments, steps=steps, lr=lr, dropout=True)


def steps_between_measurements(arguments: Mapping[str, Any], schedule: Schedule) -> int:
    return arguments.get("eval_every") or max(1, math.ceil(schedule.steps / MEASUREMENTS))
