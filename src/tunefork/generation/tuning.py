"""A whole reward-tuning job: measure, train, measure."""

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

HELD_OUT_SHARE = 0.1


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
    after, new = measure(held_out, objective.sampler, objective.reward, fluency, schedule.seed, schedule.steps)
    return Tuned(trained, before, after, list(zip(old, new, strict=True)))
