"""Tuning the local writer: a supervised warm-up that teaches the rows' layout, then policy gradient."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from tunefork.augmentation.novelty import is_near, length_gap, word_pairs
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import RowPrompts, first_line
from tunefork.augmentation.real_rows import save_preview
from tunefork.data.examples import Example, by_label, evenly_spaced
from tunefork.generation import tuning
from tunefork.generation.measures import Fluency
from tunefork.generation.objective import RewardObjective
from tunefork.generation.prompts import Completion
from tunefork.generation.rewards import Judge, Scores
from tunefork.generation.sampler import Sampler
from tunefork.language_modeling.objectives import CausalObjective
from tunefork.models.causal import CausalModel
from tunefork.runs.run import Run
from tunefork.training.loop import Schedule, train
from tunefork.training.weights import frozen_twin

LENGTH_WEIGHT = 0.5
UNFINISHED_COST = 0.25
WARM_UP_FOLDER, TUNING_PREVIEW = "warm-up", "tuning.preview.json"
DEFAULT_LR = 5e-5
WARM_UP_BATCH_FACTOR, WARM_UP_LR_FACTOR = 2, 2.0
WARM_UP_EPOCHS, MOST_WARM_STEPS = 3, 50
LEAST_STEPS, MOST_STEPS = 20, 100
SHOWN_SAMPLES = 8


@dataclass(frozen=True)
class RowReward:
    """The label's probability (nothing for a near copy of the source), less what length and ending get wrong."""

    judge: Judge

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        texts = [first_line(completion.text) for completion in completions]
        sources = [completion.prompt.example for completion in completions]
        confidence, agrees = self.judge(texts, [source.label for source in sources])
        pairs = list(zip(texts, sources, strict=True))
        is_new = np.array([not is_near(word_pairs(text), word_pairs(source.text)) for text, source in pairs])
        gaps = np.array([length_gap(text, source.text) for text, source in pairs])
        unfinished = np.array([not completion.sample.complete for completion in completions])
        return Scores(confidence * is_new - LENGTH_WEIGHT * gaps - UNFINISHED_COST * unfinished, agrees)


def resolved(options: AugmentOptions, rows: int, prompts: RowPrompts) -> AugmentOptions:
    """Fill in the defaults. Few rows get few steps: warmed up for long, the generator learns them by heart."""
    usual = math.ceil(WARM_UP_EPOCHS * rows / (WARM_UP_BATCH_FACTOR * options.training.batch_size))
    writer = dataclasses.replace(
        options.writer,
        warm_steps=min(MOST_WARM_STEPS, usual) if options.writer.warm_steps is None else options.writer.warm_steps,
        max_prompt_tokens=prompts.prompt_tokens,
        max_new_tokens=prompts.new_tokens,
    )
    training = options.training.resolved(min(MOST_STEPS, max(LEAST_STEPS, rows // 6)), DEFAULT_LR)
    return dataclasses.replace(options, writer=writer, training=training)


def tune_generator(
    sampler: Sampler,
    prompts: RowPrompts,
    examples: Sequence[Example],
    judge: Judge,
    fluency: Fluency,
    options: AugmentOptions,
    work: Run,
) -> dict[str, Any]:
    """Train the sampler's model, going on from the checkpoints in `work`, and sum the outcome up as JSON values."""
    policy, schedule = sampler.model, Schedule.of(options.training, dropout=False)
    training, held_out = tuning.split_for_measuring(examples, schedule.seed)
    warm_up = dataclasses.replace(
        schedule,
        steps=options.writer.warm_steps or 0,
        batch_size=WARM_UP_BATCH_FACTOR * schedule.batch_size,
        lr=WARM_UP_LR_FACTOR * schedule.lr,
    )
    if shown := prompts.demonstrations(training, warm_up.steps * warm_up.batch_size, schedule.seed):
        train(CausalObjective(policy, shown), policy.module, warm_up, work.path / WARM_UP_FOLDER, "Warming up")

    kl, compute = options.writer.kl, policy.compute
    objective = RewardObjective(
        prompts.of(_balanced(training) if options.wanted.balance else training),
        sampler,
        prompts.codec,
        RowReward(judge),
        CausalModel(frozen_twin(policy.module, compute.dtype), compute) if kl else None,
        kl,
        options.writer.samples,
        schedule.seed,
    )
    summary, samples = tuning.tune(objective, prompts.of(held_out), fluency, schedule, work.path)
    pairs = evenly_spaced(samples, SHOWN_SAMPLES, lambda pair: pair[0].prompt.example.label)
    rows = [(old.prompt.example, {"before": first_line(old.text), "after": first_line(new.text)}) for old, new in pairs]
    save_preview(work, TUNING_PREVIEW, rows)
    return summary | {"held_out": len(held_out)}


def _balanced(examples: Sequence[Example]) -> list[Example]:
    """The rows of each label, repeated until it has as many as the commonest."""
    groups = by_label(examples).values()
    return [example for group in groups for example in islice(cycle(group), max(map(len, groups)))]
