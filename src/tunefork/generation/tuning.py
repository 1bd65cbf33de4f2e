"""A whole reward-tuning job: measure, train, measure."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tunefork.data.examples import Example, hold_out
from tunefork.generation.measures import MOST_PROMPTS, Fluency, Measures, measure
from tunefork.generation.objective import RewardObjective
from tunefork.generation.prompts import Completion, Prompt
from tunefork.models.causal import CausalModel
from tunefork.runtime.progress import warn
from tunefork.training.loop import Schedule, Trained, train
from tunefork.training.metrics import Metrics

HELD_OUT_SHARE, MOST_LEFT_OUT = 0.1, 0.2


@dataclass(frozen=True)
class Tuned:
    trained: Trained
    before: Measures
    after: Measures
    samples: list[tuple[Completion, Completion]]  # before and after, for the same held-out prompts

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        return {
            "seconds_per_step": self.trained.seconds_per_step,
            "before": asdict(self.before),
            "after": asdict(self.after),
        }


def split_for_measuring(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """(rows to train on, rows to measure on)."""
    training, held = hold_out(examples, max(1, min(MOST_PROMPTS, round(HELD_OUT_SHARE * len(examples)))), seed)
    if not held:
        warn("there are too few different rows to hold any out, so `before` and `after` are measured on training rows")
    return training, held or training[:MOST_PROMPTS]


def tune(
    objective: RewardObjective, held_out: Sequence[Prompt], fluency: Fluency, schedule: Schedule, folder: Path
) -> Tuned:
    policy: CausalModel = objective.sampler.model
    before, old = measure(held_out, objective.sampler, objective.reward, fluency, schedule.seed, step=0)
    trained = train(objective, policy.module, schedule, folder, "Tuning")
    if trained.history and not any(metrics.get("gradient_norm") for metrics in trained.history):
        warn("nothing was learned: in every step, the samples of each prompt had equal rewards, or none")
    elif (left_out := _share_left_out(trained.history)) > MOST_LEFT_OUT:
        warn(
            f"towards the end, {left_out:.0%} of the samples were empty or had no reward. They count neither in "
            "training nor in `reward`. If they are empty, try a --template, a lower --lr or a higher --kl."
        )
    after, new = measure(held_out, objective.sampler, objective.reward, fluency, schedule.seed, schedule.steps)
    return Tuned(trained, before, after, list(zip(old, new, strict=True)))


def _share_left_out(history: Sequence[Metrics]) -> float:
    """Of the samples in the last quarter of the steps."""
    return statistics.fmean([metrics["left_out"] for metrics in history[3 * len(history) // 4 :]] or [0])
