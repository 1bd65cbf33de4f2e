from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.embedding.vectors import Embedded


@command
def embed(
    data: Data,
    *,
    model: Model,
    out: Location | None = None,
    tokenizer: Tokenizer | None = None,
    pooling: Literal["auto", "mean", "first", "last", "max", "tokens"] = "auto",
    normalize: bool = False,
    pair: str | None = None,
    pair_layout: Literal["auto", "tokenizer", "codebert"] = "auto",
    prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Embedded:
    """Turn texts, or pairs of a text and its code, into vectors.

    Args:
        data: Texts.
        out: A .npy file for the vectors alone, or a table such as .parquet for each input row plus `embedding`.
        pooling: auto is the model's own, else mean (last for a causal model). tokens gives a vector for each token.
        normalize: Scale the vectors to length 1, where the model does not do so itself.
        pair: A second column, such as code, to encode in one input with the text.
        pair_layout: codebert puts one separator between the two. auto takes it if the model's name has codebert in it.
        prompt: Text to put before each input, or the name of one of the model's prompts.
        max_length: Where inputs are cut, in tokens. By default, the model's own limit.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.embedding.vectors import EmbedOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), out, resume, work_dir
    return run(EmbedOptions(*shared, text, pair, pair_layout, prompt, pooling, max_length, normalize))
