"""Tuning the local writer: a supervised warm-up for small models, then policy gradient against the sieve."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from tunefork.augmentation.brief import Brief
from tunefork.augmentation.measures import RowMeasures, measure_rows
from tunefork.augmentation.novelty import length_gap
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.prompt import RowPrompts
from tunefork.augmentation.real_rows import save_preview
from tunefork.augmentation.sieve import Sieve, Verdict
from tunefork.augmentation.writers import Draft, Request, Writer
from tunefork.augmentation.writers.recipe import LOW_YIELD, WARM_UP_BATCH_FACTOR, steps_that_pay
from tunefork.data.examples import evenly_spaced
from tunefork.generation.measures import MEASURING_STREAM
from tunefork.generation.objective import TRAINING_STREAM, RewardObjective
from tunefork.generation.prompts import Completion
from tunefork.generation.rewards import Scores
from tunefork.generation.sampler import Sampler
from tunefork.language_modeling.objectives import CausalObjective
from tunefork.models.causal import CausalModel
from tunefork.runs.run import Run
from tunefork.runtime import processes
from tunefork.runtime.errors import counted
from tunefork.runtime.progress import note, progress
from tunefork.training.loop import Schedule, train
from tunefork.training.weights import frozen_twin

WARM_UP_FOLDER, TUNING_PREVIEW = "warm-up", "tuning.preview.json"
WARM_UP_STREAM, GLANCING_STREAM = 2, 4
WARM_UP_LR_FACTOR, ADAPTER_WARM_UP_LR_FACTOR = 2.0, 0.5
LENGTH_WEIGHT = 0.25
PROBE_DRAFTS, LEAST_PROBES = 8, 4
GLANCED_TOKENS, MEASURED_TOKENS = 1250, 3200
SHOWN_SAMPLES = 8


@dataclass(frozen=True)
class RowReward:
    """Half for passing the sieve, and half by how clearly a row is of its label. A copy or a faulty row earns nothing.

    Paid for that alone, a writer would learn that short rows are safe, so a gap to the source's length costs a little.
    """

    prompts: RowPrompts
    sieve: Sieve

    def __call__(self, completions: Sequence[Completion], step: int) -> Scores:
        verdicts: list[Verdict] = []
        for _, group in groupby(completions, lambda completion: id(completion.prompt)):
            samples, source = zip(*((one.sample, one.prompt.example) for one in group), strict=True)
            drafts = [self.prompts.draft(sample, source[0]) for sample in samples]
            verdicts += self.sieve(source[0].label, drafts, source[0].first)
        rewards = [reward(one, of.prompt.example.text) for one, of in zip(verdicts, completions, strict=True)]
        agrees = np.array([one.opinion.margin > 0 for one in verdicts])
        return Scores(np.array(rewards), agrees, {"kept": statistics.fmean(not one.fault for one in verdicts)})


def reward(verdict: Verdict, source: str) -> float:
    _, margin, closeness = verdict.opinion
    clarity = (1 + margin) / 2 * float(np.clip((1 + closeness) / 2, 0, 1))
    earned = (clarity + (not verdict.fault)) / 2 if verdict.fault in (None, "label_in_doubt", "off_topic") else 0.0
    return earned - LENGTH_WEIGHT * bool(source) * length_gap(verdict.text, source)


def tune_generator(
    writer: Writer, sampler: Sampler, prompts: RowPrompts, brief: Brief, options: AugmentOptions, work: Run
) -> dict[str, Any]:
    """Train the sampler's model, going on from the checkpoints in `work`, and sum the outcome up as JSON values."""
    policy, seed = sampler.model, options.training.seed
    wanted, labels = sum(lot.quota for lot in brief.lots), len({lot.label for lot in brief.lots})
    if not work.started:  # later the steps are known, and would give another answer
        work.record["may_tune"] = steps_that_pay(options, wanted, labels, kept=LOW_YIELD)[0] > 0
    may_tune, yields = work.record.get("may_tune", True), dict[str, float]()
    work.begin(options)
    _warm_up(policy, prompts, brief, options, work)

    def probes(tokens: int, stream: int) -> list[Request]:
        count = max(LEAST_PROBES, round(tokens / PROBE_DRAFTS / max(16, prompts.row_tokens)))
        return list(islice(brief.requests(PROBE_DRAFTS, (seed, stream), yields), count))

    groups = _judged(writer, brief.sieve, measured := probes(GLANCED_TOKENS * (1 + may_tune), GLANCING_STREAM))
    if may_tune:  # writing will spend most samples on the labels that pass least, and so do measuring and tuning
        yields = _yields(measured, groups)
        groups = _judged(writer, brief.sieve, measured := probes(MEASURED_TOKENS, MEASURING_STREAM))
    before, old = after, new = _measures(writer, prompts, measured, groups)
    steps, why_not = steps_that_pay(options, wanted, labels, before.kept or 0)
    work.begin(options := options.with_values({"steps": steps}))
    schedule, kl, seconds_per_step = Schedule.of(options.training, dropout=False), options.writer.kl, None
    if steps:
        note(f"{before.kept:.0%} of the generator's samples pass, and it is tuned for {counted(steps, 'step')}")
        requests = islice(brief.requests(0, (seed, TRAINING_STREAM), yields), steps * schedule.batch_size)
        objective = RewardObjective(
            [prompts.of(request) for request in requests],
            sampler,
            prompts.codec,
            RowReward(prompts, brief.sieve),
            CausalModel(frozen_twin(policy.module, policy.compute.dtype), policy.compute) if kl else None,
            kl,
            options.writer.samples,
            seed,
        )
        seconds_per_step = train(objective, policy.module, schedule, work.path, "Tuning").seconds_per_step
        after, new = _measures(writer, prompts, measured, _judged(writer, brief.sieve, measured))
    else:
        note(f"the generator is not tuned against the judge: {why_not}")
    samples = [
        (prompts.of(one).example, {"before": a, "after": b}) for one, a, b in zip(measured, old, new, strict=True)
    ]
    save_preview(work, TUNING_PREVIEW, evenly_spaced(samples, SHOWN_SAMPLES, lambda sample: sample[0].label))
    return {"seconds_per_step": seconds_per_step, "before": vars(before), "after": vars(after)}


def _warm_up(policy: CausalModel, prompts: RowPrompts, brief: Brief, options: AugmentOptions, work: Run) -> None:
    schedule = Schedule.of(options.with_values({"steps": options.writer.warm_steps}).training, dropout=False)
    schedule = dataclasses.replace(
        schedule,
        batch_size=WARM_UP_BATCH_FACTOR * schedule.batch_size,
        lr=(ADAPTER_WARM_UP_LR_FACTOR if options.training.lora else WARM_UP_LR_FACTOR) * schedule.lr,
    )
    requests = islice(brief.requests(1, (schedule.seed, WARM_UP_STREAM), {}), schedule.steps * schedule.batch_size)
    if shown := [prompt + row for prompt, row in prompts.demonstrations(requests)]:
        train(CausalObjective(policy, shown), policy.module, schedule, work.path / WARM_UP_FOLDER, "Warming up")


def _judged(writer: Writer, sieve: Sieve, requests: Sequence[Request]) -> list[list[Verdict]]:
    drafts: dict[tuple[int, ...], list[Draft]] = {}
    with progress("Measuring", len(requests)) as advance:
        for replies in writer.write(requests, lambda replies: None):
            drafts |= {request.seed: some for request, some in replies}
            advance(len(replies))
    return processes.spread(lambda some: [sieve(one.label, drafts[one.seed], one.first) for one in some], requests)


def _yields(requests: Sequence[Request], groups: Sequence[Sequence[Verdict]]) -> dict[str, float]:
    """The share of each label's drafts that passed, as if one more had passed and one more had not."""
    passed: dict[str, list[bool]] = defaultdict(lambda: [True, False])
    for request, group in zip(requests, groups, strict=True):
        passed[request.label] += [not one.fault for one in group]
    return {label: statistics.fmean(some) for label, some in passed.items()}


def _measures(
    writer: Writer, prompts: RowPrompts, requests: Sequence[Request], groups: Sequence[Sequence[Verdict]]
) -> tuple[RowMeasures, list[str]]:
    """Of all the drafts, unfiltered. Also returns one draft for each request."""
    verdicts = [one for group in groups for one in group]
    sources = [text for request in requests for text in [prompts.of(request).example.text] * request.drafts]
    return dataclasses.replace(
        measure_rows([(one.text, one.opinion.margin > 0) for one in verdicts], writer, PROBE_DRAFTS),
        reward=statistics.fmean(map(reward, verdicts, sources)),
        complete=statistics.fmean(one.fault != "unfinished" for one in verdicts),
        kept=statistics.fmean(not one.fault for one in verdicts),
    ), [group[0].text for group in groups]
