"""The commands that tune a generator against a reward, and sample from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import (
    Classifier,
    Data,
    InferencePrecision,
    LabelMap,
    Location,
    Model,
    Precision,
    Reward,
    Tokenizer,
)
from tunefork.api.calls import command, given
from tunefork.data.options import ReadOptions
from tunefork.generation.options import Sampling
from tunefork.runtime.options import Hardware, Inference
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.generation.streaming import Generated
    from tunefork.generation.tuning import RewardTuned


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
        data: Texts or conversations to prompt with; with a classifier, also their labels.
        out: The folder for the tuned model, its metrics and its checkpoints. Required.
        model: The causal model to tune: a Hub name, such as distilbert/distilgpt2, or a local folder. Required.
        reward: FILE.py:NAME, a reward function with TRL's signature, instead of a classifier.
        log_reward: Reward the log of the label's probability (the negative cross-entropy), not the probability.
        lr: Peak learning rate. By default 5e-5, or 5e-4 with --lora.
    """
    from tunefork.generation import tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, train_embeddings=train_embeddings)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision), reading, text
    judging = classifier, reward, log_reward, label_map
    writing = template, Sampling(temperature, top_p, top_k, repetition_penalty), max_prompt_tokens, max_new_tokens
    return tuning.run(tuning.RewardOptions(*shared, label, ids, *judging, *writing, samples, kl, given=given()))


@command
def generate(
    data: Data | None = None,
    *,
    model: Model,
    out: Location | None = None,
    prompt: str | None = None,
    tokenizer: Tokenizer | None = None,
    template: str | None = None,
    samples: int = 1,
    max_prompt_tokens: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 0.9,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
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
    precision: InferencePrecision = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Generated:
    """Continue each row, or one prompt, with a causal model.

    Args:
        data: Texts to continue, or conversations to answer.
        model: A causal model: a Hub name, such as distilbert/distilgpt2, or a local folder. Required.
        out: The file to write: each input row plus `completion`, once for each sample. Without it they are printed.
        prompt: One text to continue, instead of DATA. A model that was tuned on conversations answers it.
        template: The prompt, with columns in braces. By default the one that the model was tuned with, or the text.
        max_prompt_tokens: A longer prompt loses the end of its text. By default one is cut only at the model's limit.
        max_new_tokens: The longest completion. By default 256 tokens, or as many as the model still holds.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.generation.streaming import GenerateOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    sampling = Sampling(temperature, top_p, top_k, repetition_penalty)
    shared = data, model, tokenizer, limit, reading, Inference(device, precision, batch_size), out, resume, work_dir
    prompts = text, ids, label, prompt, template
    return run(GenerateOptions(*shared, *prompts, sampling, samples, max_prompt_tokens, max_new_tokens, seed))
