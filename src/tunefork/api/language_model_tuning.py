"""The commands that train a causal or a masked language model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Location, Model, ModelConfig, Precision, Tokenizer, Words
from tunefork.api.calls import command, given
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware
from tunefork.training.options import Training

if TYPE_CHECKING:
    from tunefork.training.job import Tuned


@command
def tune_causal(
    data: Data,
    *,
    model: Model | ModelConfig,
    out: Location,
    tokenizer: Tokenizer | None = None,
    from_scratch: bool = False,
    new_tokenizer: int | None = None,
    add_tokens: Words = (),
    window: int | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 16,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool | None = None,
    eval: Data | None = None,
    eval_every: int | None = None,
    save_every: int = 200,
    resume: bool = False,
    text: str | None = None,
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
) -> Tuned:
    """Train a causal language model to predict the next token.

    Args:
        data: Texts, rows of token ids, or conversations, such as `messages`, or `prompt` with `completion`. Of a
            conversation only the answers are learned.
        model: A causal model to go on from, such as distilbert/distilgpt2, or a config.json to start from random
            weights. Required.
        out: The folder for the model, its metrics and its checkpoints. Required.
        from_scratch: Take only the configuration of --model, and start from random weights.
        new_tokenizer: From scratch: learn a tokenizer of at most this many tokens from DATA.
        add_tokens: Tokens to add to the tokenizer and the embedding, such as speaker tags.
        window: Longer rows are cut into equal parts of at most this many tokens. By default, what the model holds, up
            to 1,024. A longer conversation loses its earliest turns.
        epochs: Passes over the rows, instead of --steps. 3 by default.
        lr: Peak learning rate. By default 5e-5, 5e-4 with --lora, and from scratch 1e-3 or less, by the model's width.
        batch_size: Rows in a step.
        train_embeddings: Train the token embeddings and the output head. On by default, except with --lora.
    """
    from tunefork.language_modeling import tuning

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every, train_embeddings)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision), reading, text
    own = ids, from_scratch, new_tokenizer, add_tokens, window
    return tuning.run(tuning.CausalOptions(*shared, *own, given=given()))


@command
def tune_mlm(
    data: Data,
    *,
    model: Model | ModelConfig,
    out: Location,
    tokenizer: Tokenizer | None = None,
    from_scratch: bool = False,
    new_tokenizer: int | None = None,
    add_tokens: Words = (),
    window: int | None = None,
    protect: Words = (),
    mask_rate: float = 0.15,
    random_rate: float = 0.1,
    keep_rate: float = 0.1,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int = 16,
    accumulate: int = 1,
    lora: int | None = None,
    train_embeddings: bool | None = None,
    eval: Data | None = None,
    eval_every: int | None = None,
    save_every: int = 200,
    resume: bool = False,
    text: str | None = None,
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
) -> Tuned:
    """Train a masked language model to fill masks.

    Args:
        data: Texts, or rows of token ids.
        model: A masked model to go on from, such as distilbert/distilbert-base-uncased, or a config.json to start
            from random weights. Required.
        out: The folder for the model, its metrics and its checkpoints. Required.
        from_scratch: Take only the configuration of --model, and start from random weights.
        new_tokenizer: From scratch: learn a tokenizer of at most this many tokens from DATA.
        add_tokens: Tokens to add to the tokenizer and the embedding, such as speaker tags.
        window: Longer rows are cut into equal parts of at most this many tokens. By default, what the model holds, up
            to 1,024.
        protect: Tokens that are never masked, such as speaker tags.
        mask_rate: The share of tokens that are picked to be predicted.
        random_rate: The share of picked tokens that become random ones.
        keep_rate: The share of picked tokens that stay.
        epochs: Passes over the rows, instead of --steps. 3 by default.
        lr: Peak learning rate. By default 5e-5, 5e-4 with --lora, and from scratch 5e-4 or less, by the model's width.
        batch_size: Rows in a step.
        train_embeddings: Train the token embeddings and the output head. On by default, except with --lora.
    """
    from tunefork.language_modeling import tuning
    from tunefork.language_modeling.masking import Masking

    training = Training(steps, lr, batch_size, accumulate, lora, save_every, seed, epochs, eval_every, train_embeddings)
    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, out, tokenizer, eval, limit, resume, training, Hardware(device, precision), reading, text
    own = ids, from_scratch, new_tokenizer, add_tokens, window, protect, Masking(mask_rate, random_rate, keep_rate)
    return tuning.run(tuning.MaskedOptions(*shared, *own, given=given()))
