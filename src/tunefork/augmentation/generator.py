"""Making a generator of rows: a supervised warm-up that teaches the format, then reward tuning."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.augmentation.quotas import evenly
from tunefork.augmentation.row_format import RowFormat, first_line
from tunefork.augmentation.row_reward import RowReward
from tunefork.data.examples import Example, evenly_spaced
from tunefork.generation import tuning
from tunefork.generation.measures import Fluency
from tunefork.generation.objective import RewardObjective
from tunefork.generation.rewards import Judge
from tunefork.generation.sampler import Sampler
from tunefork.language_modeling.causal_objective import CausalObjective
from tunefork.models.causal import CausalModel
from tunefork.training.loop import Schedule, train
from tunefork.training.weights import frozen_twin

WARM_UP_FOLDER = "warm-up"
WARM_UP_BATCH_FACTOR, WARM_UP_LR_FACTOR = 2, 2.0
WARM_UP_EPOCHS, MOST_WARM_STEPS = 3, 50
LEAST_STEPS, MOST_STEPS = 20, 100
SHOWN_SAMPLES = 8


@dataclass(frozen=True)
class Recipe:
    schedule: Schedule
    warm_steps: int
    kl: float
    samples: int
    balance: bool


def usual_steps(rows: int, batch_size: int) -> dict[str, int]:
    """Few rows get few steps: warmed up for long, the generator learns them by heart and writes copies."""
    warm_steps = math.ceil(WARM_UP_EPOCHS * rows / (WARM_UP_BATCH_FACTOR * batch_size))
    return {"warm_steps": min(MOST_WARM_STEPS, warm_steps), "steps": min(MOST_STEPS, max(LEAST_STEPS, rows // 6))}


def tune_generator(
    sampler: Sampler,
    rows: RowFormat,
    examples: Sequence[Example],
    judge: Judge,
    fluency: Fluency,
    recipe: Recipe,
    folder: Path,
) -> dict[str, Any]:
    """Train the sampler's model, going on from the checkpoints in `folder`, and sum the outcome up as JSON values."""
    policy, schedule = sampler.model, recipe.schedule
    training, held_out = tuning.split_for_measuring(examples, schedule.seed)
    batch_size, lr = WARM_UP_BATCH_FACTOR * schedule.batch_size, WARM_UP_LR_FACTOR * schedule.lr
    if demonstrations := rows.demonstrations(training, recipe.warm_steps * batch_size, schedule.seed):
        warm_up = dataclasses.replace(schedule, steps=recipe.warm_steps, batch_size=batch_size, lr=lr)
        train(CausalObjective(policy, demonstrations), policy.module, warm_up, folder / WARM_UP_FOLDER, "Warming up")

    reference = CausalModel(frozen_twin(policy.module, policy.compute.dtype), policy.compute) if recipe.kl else None
    objective = RewardObjective(
        rows.prompts(evenly(training) if recipe.balance else training),
        sampler,
        rows.codec,
        RowReward(judge),
        reference,
        recipe.kl,
        recipe.samples,
        schedule.seed,
    )
    tuned = tuning.tune(objective, rows.prompts(held_out), fluency, schedule, folder)
    shown = [
        {"label": old.prompt.example.label, "source": old.prompt.example.text}
        | {"before": first_line(old.text), "after": first_line(new.text)}
        for old, new in evenly_spaced(tuned.samples, SHOWN_SAMPLES, lambda pair: pair[0].prompt.example.label)
    ]
    return tuned.summary() | {"held_out": len(held_out), "samples": shown}
