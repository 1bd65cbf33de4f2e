"""A whole reward-tuning job: measure, train, measure."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.data.examples import Example, digest, hold_out
from tunefork.data.intervals import Interval
from tunefork.data.overlap import text_key, unseen
from tunefork.generation.measures import MOST_LEFT_OUT, MOST_PROMPTS, Fluency, Gain, Measures, measure
from tunefork.generation.objective import RewardObjective
from tunefork.generation.options import Sampling
from tunefork.generation.prompts import (
    Codec,
    Prompt,
    PromptColumns,
    fit_lengths,
    report_cuts,
    tuned_prompting,
    usual_length,
)
from tunefork.generation.rewards import (
    ClassifierReward,
    FunctionReward,
    Reward,
    make_judge,
    pays_by_score,
    score_reward,
)
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.classifier import load_classifier
from tunefork.models.loading import load
from tunefork.runs.prompting import note_prompting, reads_conversations
from tunefork.runs.run import Run, open_run
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, warn
from tunefork.runtime.user_code import describe, load_function
from tunefork.training.job import TableTuningOptions
from tunefork.training.loop import Schedule, train
from tunefork.training.weights import frozen_twin, save_model

DEFAULT_LR, HELD_OUT_SHARE = 5e-5, 0.1


class RewardOptions(TableTuningOptions):
    label: str | None
    ids: str | None
    classifier: Any
    reward: Any
    log_reward: bool
    label_map: str | Mapping[Any, Any] | None
    template: str | None
    sampling: Sampling
    max_prompt_tokens: int | None
    max_new_tokens: int | None
    samples: int
    kl: float


@dataclass(frozen=True)
class RewardTuned:
    steps: int
    seconds_per_step: float | None
    before: Measures
    after: Measures
    skipped: int
    out: str
    gain: float | None  # of the mean reward. This and the next three are None for a run of release 0.1.0.
    interval: Interval | None
    verdict: str | None  # "gain", "no measurable gain" or "harm"
    held_out: int | None  # the rows that were measured on. With 0, the figures are those of training prompts.


def run(options: RewardOptions) -> RewardTuned:
    if (options.classifier is None) == (options.reward is None):
        given = "neither --classifier nor --reward" if options.reward is None else "both --classifier and --reward"
        raise TuneforkError(f"{given} was given", "Give one of them, to say what a continuation earns.")
    if options.reward is not None and (options.log_reward or options.label_map):
        raise TuneforkError("--log-reward and --label-map are for a --classifier", "Leave them out with --reward.")
    with open_run(Path(options.out), "tune reward") as run:
        options = run.reconcile(options, resume=options.resume)
        training = options.training.resolved(0, DEFAULT_LR)
        schedule, seed = Schedule.of(training, dropout=False), training.seed
        named = options.text, options.ids, options.label, options.template
        is_read, labelled = reads_conversations(run), options.reward is None and not _is_scored(options, run)
        columns = [PromptColumns.find(table, *named, labelled, conversations=is_read) for table in options.tables()]
        prompting = tuned_prompting(options.model, options.template) if is_read else None
        compute = options.compute()
        loaded = load(options.model, "causal", compute.device, options.tokenizer, to_train=True)
        codec = Codec(loaded, answers=(answers := any([prompting, *(found.layout for found in columns)])))
        prompters = [found.prompter(codec, prompting) for found in columns]
        examples = prompters[0].reader.sample(options.limit, seed)
        of_eval = [] if options.eval is None else prompters[1].reader.sample(8 * MOST_PROMPTS, seed)
        for prompter, some in () if run.started else zip(prompters, (examples, of_eval), strict=False):
            prompter.check_reads(some, "teach nothing")
        run.check(data=digest(examples), eval=digest(of_eval))

        if run.result is None:
            known = set(map(_key, prompters[0].prompts(examples))) if of_eval else set()
            unshared = unseen(list(prompters[-1].prompts(of_eval)), lambda prompt: _key(prompt) in known)
            rows, held_out = (examples, [one.example for one in unshared]) if unshared else _split(examples, seed)
            usual = usual_length(len(prompt.ids) for prompt in prompters[0].prompts(examples))
            longest, new = fit_lengths(loaded, (usual, usual), (options.max_prompt_tokens, options.max_new_tokens))
            reward = _reward(options, [*rows, *held_out], compute, schedule.steps, run)
            note(f"{loaded.name} on {compute}: prompts of up to {longest} tokens, continuations of up to {new}")
            loaded = options.trainable(loaded)
            reference = CausalModel(frozen_twin(loaded.model, compute.dtype), compute)
            sampler = Sampler(CausalModel(loaded.model, compute, trains=True), options.sampling, codec.ends, new)
            prompts, kl = list(prompters[0].prompts(rows, longest)), options.kl
            report_cuts(sum(prompt.cut for prompt in prompts), len(prompts), longest)
            anchor = reference if kl else None
            objective = RewardObjective(prompts, sampler, codec, reward, anchor, kl, options.samples, seed)
            measured_on = list(prompters[bool(unshared)].prompts(held_out or rows[:MOST_PROMPTS], longest))
            if not run.started:
                asked = [prompt.conversation for prompt in prompts if prompt.conversation]
                note_prompting(run, map(prompting.applied_to, asked) if prompting else asked, reads_any=answers)
            run.begin(replace(options, training=training, max_prompt_tokens=longest, max_new_tokens=new))
            summary = tune(objective, measured_on, Fluency(reference, codec), schedule, run.path)
            run.save(lambda folder: save_model(loaded, folder))
            run.finish(summary | {"held_out": len(held_out)})
    result = run.record["result"]
    result = result | {name: Measures(**result[name]) for name in ("before", "after")}
    result["interval"] = result["interval"] and tuple(result["interval"])
    return RewardTuned(steps=schedule.steps, skipped=prompters[0].reader.skipped, out=str(options.out), **result)


def _reward(options: RewardOptions, examples: Sequence[Example], compute: Compute, steps: int, run: Run) -> Reward:
    if (source := options.reward) is not None:
        return FunctionReward(source if callable(source) else load_function(str(source)), describe(source), steps)
    tried_on, is_scored, started = [example.text for example in examples[:2]], _is_scored(options, run), run.started
    classifier = load_classifier(options.classifier, compute, tried_on, needs_labels=not is_scored)
    if is_scored:
        return score_reward(classifier, [] if started else examples, log=options.log_reward)
    return ClassifierReward(make_judge(classifier, examples, options.label_map, started=started), options.log_reward)


def _is_scored(options: RewardOptions, run: Run) -> bool:
    """Settled when the run begins, since --label may be left out when it goes on."""
    if not run.started:
        run.record["scored"] = pays_by_score(options.classifier, names_labels=bool(options.label or options.label_map))
    return bool(run.record.get("scored"))


def _key(prompt: Prompt) -> int:
    return text_key(prompt.text)


def _split(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """(rows to train on, rows to measure on)."""
    return hold_out(examples, max(1, min(MOST_PROMPTS, round(HELD_OUT_SHARE * len(examples)))), seed)


def tune(
    objective: RewardObjective, held_out: Sequence[Prompt], fluency: Fluency, schedule: Schedule, folder: Path
) -> dict[str, Any]:
    """Measure, train and measure. Return the outcome as JSON values."""
    policy: CausalModel = objective.sampler.model
    before, old = measure(held_out, objective.sampler, objective.reward, fluency, schedule.seed, step=0)
    trained = train(objective, policy.module, schedule, folder, "Tuning")
    last_quarter = trained.history[3 * len(trained.history) // 4 :]
    left_out = statistics.fmean([metrics["left_out"] for metrics in last_quarter] or [0])
    if trained.history and not any(metrics.get("gradient_norm") for metrics in trained.history):
        warn("nothing was learned: in every step, the samples of each prompt had equal rewards, or none")
    elif left_out > MOST_LEFT_OUT:
        warn(
            f"towards the end, {left_out:.0%} of the samples were empty or had no reward. They count neither in "
            "training nor in `reward`. If they are empty, try a --template, a lower --lr or a higher --kl."
        )
    after, new = measure(held_out, objective.sampler, objective.reward, fluency, schedule.seed, schedule.steps)
    summary = {"seconds_per_step": trained.seconds_per_step, "before": asdict(before), "after": asdict(after)}
    return summary | asdict(Gain.between(old, new))
