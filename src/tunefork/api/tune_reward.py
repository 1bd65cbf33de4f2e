from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.api.arguments import Classifier, Data, LabelMap, Location, Model, Precision, Reward, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.api.runs import run_options, run_settings
from tunefork.api.tuning import check_samples
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe, load_function

if TYPE_CHECKING:
    from tunefork.generation.measures import Measures

DEFAULT_LR = 5e-5


@dataclass(frozen=True)
class RewardTuned:
    steps: int
    seconds_per_step: float | None
    before: Measures
    after: Measures
    skipped: int
    out: str


@command
def tune_reward(
    data: Data,
    *,
    model: Model,
    out: Location,
    classifier: Classifier | None = None,
    reward: Reward | None = None,
    log_reward: bool = False,
    label_map: LabelMap | None = None,
    tokenizer: Tokenizer | None = None,
    template: str | None = None,
    samples: int = 4,
    max_prompt_tokens: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 0.9,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    steps: int = 100,
    lr: float | None = None,
    batch_size: int = 8,
    accumulate: int = 1,
    kl: float = 0.02,
    lora: int | None = None,
    train_embeddings: bool = False,
    eval: Data | None = None,
    save_every: int = 50,
    resume: bool = False,
    text: str | None = None,
    label: str | None = None,
    ids: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    config: Location | None = None,
) -> RewardTuned:
    """Tune a causal model by policy gradient, against a classifier or a reward function.

    Args:
        data: Rows to prompt with; with a classifier, also their labels.
        out: The folder for the tuned model, its metrics and its checkpoints. Required.
        model: The causal model to tune: a Hub name, such as distilbert/distilgpt2, or a local folder. Required.
        reward: FILE.py:NAME, a reward function with TRL's signature, instead of a classifier.
        log_reward: Reward the log of the label's probability (the negative cross-entropy), not the probability.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
    """
    arguments = dict(locals())
    _check_reward(arguments)
    check_samples(samples)

    from tunefork.data.reading import open_table

    reading = settings(ReadOptions, arguments)
    tables = [open_table(source, reading) for source in (data, eval) if source is not None]

    from tunefork.data.examples import digest
    from tunefork.generation import tuning
    from tunefork.generation.columns import PromptColumns
    from tunefork.generation.judging import make_judge
    from tunefork.generation.measures import MOST_PROMPTS, Fluency, Measures
    from tunefork.generation.objective import RewardObjective
    from tunefork.generation.options import Sampling
    from tunefork.generation.prompts import Codec, fit_lengths, report_cuts, usual_length
    from tunefork.generation.rewards import ClassifierReward, FunctionReward
    from tunefork.generation.sampler import Sampler
    from tunefork.models.causal import CausalModel
    from tunefork.models.classifier import load_classifier
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute
    from tunefork.training import weights
    from tunefork.training.loop import Schedule
    from tunefork.training.run_folder import RunFolder

    columns = [PromptColumns.find(table, text, ids, label, template, classifier is not None) for table in tables]
    run = RunFolder(Path(out), "tune reward")
    run.check(run_settings(arguments), resume=resume)
    compute = choose_compute(device, precision, model)
    loaded = load(model, "causal", compute.device, tokenizer, to_train=True)
    codec = Codec(loaded)
    prompters = [found.prompter(codec) for found in columns]
    examples = prompters[0].reader.sample(limit, seed)
    if eval is None:
        training, held_out = tuning.split_for_measuring(examples, seed)
    else:
        training, held_out = examples, prompters[1].reader.sample(8 * MOST_PROMPTS, seed)
    identity = run_settings(arguments) | {
        "data": digest(examples),
        "eval": digest(held_out if eval is not None else []),
    }
    run.check(identity, resume=resume)

    if run.result is None:
        usual = usual_length(len(prompt.ids) for prompt in prompters[0].prompts(examples))
        prompt_tokens, new_tokens = fit_lengths(loaded, (usual, usual), (max_prompt_tokens, max_new_tokens))
        scorer: ClassifierReward | FunctionReward
        if reward is not None:
            scorer = FunctionReward(reward if callable(reward) else load_function(str(reward)), describe(reward), steps)
        else:
            judging = load_classifier(classifier, compute, [example.text for example in examples[:2]])
            scorer = ClassifierReward(make_judge(judging, [*training, *held_out], label_map), log_reward)
        note(
            f"{loaded.name} on {compute}: prompts of up to {prompt_tokens} tokens, continuations of up to {new_tokens}"
        )

        loaded = weights.make_trainable(loaded, lora=lora, embeddings=train_embeddings, seed=seed)
        reference = CausalModel(weights.frozen_twin(loaded.model, compute.dtype), compute)
        policy = CausalModel(loaded.model, compute, trains=True)
        sampler = Sampler(policy, settings(Sampling, arguments), codec.ends, new_tokens)
        prompts = list(prompters[0].prompts(training, prompt_tokens))
        report_cuts(sum(prompt.cut for prompt in prompts), len(prompts), prompt_tokens)
        objective = RewardObjective(prompts, sampler, codec, scorer, reference if kl else None, kl, samples, seed)
        schedule = settings(Schedule, arguments, lr=lr or weights.default_lr(DEFAULT_LR, lora))
        measured_on = list(prompters[-1].prompts(held_out, prompt_tokens))
        run.begin(identity, run_options(arguments))
        tuned = tuning.tune(objective, measured_on, Fluency(reference, codec), schedule, run.path)
        weights.save_model(loaded, run.path)
        run.finish(tuned.summary())

    result = run.state["result"]
    before, after = Measures(**result["before"]), Measures(**result["after"])
    return RewardTuned(steps, result["seconds_per_step"], before, after, prompters[0].reader.skipped, str(out))


def _check_reward(arguments: dict[str, Any]) -> None:
    if (arguments["classifier"] is None) == (arguments["reward"] is None):
        given = "neither --classifier nor --reward" if arguments["reward"] is None else "both --classifier and --reward"
        raise TuneforkError(f"{given} was given", "Give one of them, to say what a continuation earns.")
    if arguments["reward"] is not None and (arguments["log_reward"] or arguments["label_map"]):
        raise TuneforkError("--log-reward and --label-map are for a --classifier", "Leave them out with --reward.")
