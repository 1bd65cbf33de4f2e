from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, InferencePrecision, Location, Method, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.language_modeling.comparison import CompareResult


@command
def compare(
    data: Data,
    *,
    model: Model,
    against: Model | None = None,
    tokenizer: Tokenizer | None = None,
    against_tokenizer: Tokenizer | None = None,
    method: Method = "auto",
    out: Location | None = None,
    window: int | None = None,
    against_window: int | None = None,
    stride: int | None = None,
    protect: Words = (),
    passes: int | None = None,
    repeats: int | None = None,
    mask_rate: float | None = None,
    random_rate: float | None = None,
    keep_rate: float | None = None,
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
    precision: InferencePrecision = "fp32",
    seed: int = 0,
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> CompareResult:
    """Compare two models, or one at two window sizes, on the same targets.

    Args:
        data: Texts, or rows of token ids.
        against: The other model. By default, the same one.
        against_tokenizer: Its tokenizer. By default the one beside it, or else the first model's.
        method: auto is causal for causal models and pll for masked ones. cover is a cheap stand-in for pll.
        out: A file to write: each input row plus `logprob`, `tokens`, `against_logprob` and `against_tokens`.
        window: The most tokens of a row that the model sees at once. Longer rows are cut into equal parts.
        against_window: The same for the other model. By default each sees all that it holds.
        stride: Slide the windows over long rows by this many tokens, instead of cutting the rows.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each row. 7 by default.
        repeats: For masked: how many times each row is masked anew. 1 by default.
        mask_rate: For masked: the share of tokens that are picked. 0.15 by default.
        random_rate: For masked: the share of picked tokens that become random ones. 0.1 by default.
        keep_rate: For masked: the share of picked tokens that stay. 0.1 by default.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    from tunefork.language_modeling.comparison import CompareOptions, run
    from tunefork.language_modeling.methods import Scoring

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    scoring = Scoring(method, protect, passes, repeats, mask_rate, random_rate, keep_rate, window, stride, seed)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision), out, resume, work_dir
    return run(CompareOptions(*shared, scoring, text, ids, against, against_tokenizer, against_window))
