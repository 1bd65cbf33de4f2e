from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.generation.options import Sampling
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.generation.streaming import Generated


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
    seed: int = 0,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Generated:
    """Continue each row, or one prompt, with a causal model.

    Args:
        data: Rows to continue.
        model: A causal model: a Hub name, such as distilbert/distilgpt2, or a local folder. Required.
        out: The file to write: each input row plus `completion`, once for each sample. Without it they are printed.
        prompt: One text to continue, instead of DATA.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.generation.streaming import GenerateOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    sampling = Sampling(temperature, top_p, top_k, repetition_penalty)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), out, resume, work_dir
    prompts = text, ids, label, prompt, template
    return run(GenerateOptions(*shared, *prompts, sampling, samples, max_prompt_tokens, max_new_tokens, seed))
