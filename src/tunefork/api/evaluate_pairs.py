from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.language_modeling.minimal_pairs import PairsResult


@command
def evaluate_pairs(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    method: Literal["auto", "causal", "pll", "pll-word", "cover"] = "auto",
    out: Location | None = None,
    good: str | None = None,
    bad: str | None = None,
    group: str | None = None,
    protect: Words = (),
    passes: int | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    config: Location | None = None,
) -> PairsResult:
    """Count how often a model prefers the acceptable sentence of a minimal pair, as in BLiMP.

    Args:
        data: Rows with a good and a bad sentence.
        method: auto is causal for a causal model and pll for a masked one.
        out: A file to write: each input row plus `good_logprob`, `bad_logprob` and `correct`.
        good: The column of acceptable sentences, if it is not sentence_good or good.
        bad: The column of their twins, if it is not sentence_bad or bad.
        group: The column to give accuracy by, if it is not group, linguistics_term or phenomenon.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each sentence. 7 by default.
    """
    from tunefork.language_modeling.methods import Scoring
    from tunefork.language_modeling.minimal_pairs import PairsOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision)
    return run(PairsOptions(*shared, out, Scoring(method, protect, passes), good, bad, group))
