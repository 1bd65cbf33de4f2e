"""How long a run will take, from a few seconds of the writer's pace, and which flag would shorten it."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import RowPrompts
from tunefork.augmentation.real_rows import RealRows
from tunefork.augmentation.writers.recipe import LOW_YIELD, WARM_UP_BATCH_FACTOR, steps_that_pay, warm_steps
from tunefork.augmentation.writers.tuning import GLANCED_TOKENS, MEASURED_TOKENS
from tunefork.classification.tuning import LEAST_ROWS_TO_TUNE
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.runs.run import Run
from tunefork.runtime import processes
from tunefork.runtime.progress import note

USUAL_YIELD, USUAL_DRAFTS = 0.33, 10  # of the untuned writer, and in a request
HARD_YIELD = 0.08  # where a row must have just its several labels, or be a second text for a given first
ENCODER_PARAMETERS = 110e6  # of the default judge
LEAST_PARAMETERS = 30e6  # the pace of a smaller model is mostly overhead
# As many times the work of reading a token:
SAMPLING, REWARD_STEP, SUPERVISED_STEP = 2.0, 4.5, 3.0
COMPARED_TOKENS, TUNED_ROWS = 32_000, 3200  # to choose a classifier's encoder, and to tune it


class Stage(NamedTuple):
    seconds: float
    shorter: str  # how to shorten it


def announce_local(work: Run, options: AugmentOptions, rows: RealRows, prompts: RowPrompts, model: CausalModel) -> None:
    pace, row, shown = _seconds_a_token(model, options, prompts), prompts.row_tokens, prompts.layout.shown
    encoder_pace = pace * ENCODER_PARAMETERS / max(LEAST_PARAMETERS, model.inner.num_parameters())
    wanted, batch = sum(quota for _, quota in rows.quotas(options.wanted)), options.training.batch_size
    passing = HARD_YIELD if rows.reader.sets or rows.reader.pair else USUAL_YIELD
    samples = wanted * min(options.wanted.effort, 1 / passing)
    a_sample = row * (pace * (SAMPLING + shown / USUAL_DRAFTS) + encoder_pace)
    stages = {"writing": Stage(samples * a_sample, "a lower --per-row or a --limit")}
    if work.result is None:
        steps = steps_that_pay(options, wanted, len(rows.spellings), LOW_YIELD)[0]
        tuning = steps * batch * row * (options.writer.samples * REWARD_STEP + shown) * pace
        tuning += bool(steps) * 2 * (GLANCED_TOKENS + MEASURED_TOKENS) / max(16, row) * a_sample
        warm_up = warm_steps(options, model.inner, prompts) * WARM_UP_BATCH_FACTOR * batch * (shown + 1) * row
        stages["tuning, if it is needed"] = Stage(tuning + warm_up * SUPERVISED_STEP * pace, "--steps 0")
    count = len(rows.examples)
    whole = SUPERVISED_STEP * max(TUNED_ROWS, 2 * count) * row
    classifier = encoder_pace * (min(COMPARED_TOKENS, 4 * count * row) + whole * (count >= LEAST_ROWS_TO_TUNE))
    if options.judge.classifier is None and not work.started:
        stages["the judge"] = Stage(classifier, "a --classifier of your own")
    if options.eval is not None:
        stages["--eval"] = Stage(classifier + encoder_pace * whole, "leaving out --eval")
    announce({name: stage._replace(seconds=stage.seconds / processes.count()) for name, stage in stages.items()})


def announce(stages: Mapping[str, Stage]) -> None:
    total = sum(stage.seconds for stage in stages.values())
    if total < 60:
        note("this should take about a minute or less")
        return
    name, longest = max(stages.items(), key=lambda entry: entry[1].seconds)
    part = f", {_duration(longest.seconds)} of it for {name}" * (longest.seconds < total)
    note(f"this should take about {_duration(total)}{part}; {longest.shorter} would shorten it")


def _duration(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes / 60:,.1f} h"


def _seconds_a_token(model: CausalModel, options: AugmentOptions, prompts: RowPrompts) -> float:
    """For reading a prompt. The first call also packs the weights, so the second is timed."""
    sampler, length = Sampler(model, options.sampling, (), 1), min(32, prompts.prompt_tokens)
    for count in (1, 8 if model.compute.on_cpu else 128):
        started = time.perf_counter()
        sampler.sample([[prompts.stop] * length] * count, 1, [[0]] * count)
    return (time.perf_counter() - started) / (count * length)
