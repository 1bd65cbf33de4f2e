from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.language_modeling.cloze import FillResult


@command
def fill(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    candidates: Words = (),
    top: int | None = None,
    beams: int = 10,
    description: str | None = None,
    pair_layout: Literal["auto", "tokenizer", "codebert"] = "auto",
    out: Location | None = None,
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
    config: Location | None = None,
) -> FillResult:
    """Fill the masks in a text, or in each text of a file.

    Args:
        data: A text with <mask> or [MASK] in it, or a file of such texts.
        candidates: The words to choose from, of any number of tokens. By default, any single token.
        top: How many fills to give. By default 5, or as many as there are candidates.
        beams: How many partial fills the search keeps from one mask to the next.
        description: A text to pair with the masked one, such as what the code does. For a file, its column.
        pair_layout: codebert puts one separator between the two. auto takes it if the model's name has codebert in it.
        out: A file to write: each input row plus `filled`, its `logprob`, and all `fills`.
    """
    from tunefork.language_modeling.cloze import FillOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    shared = data, model, tokenizer, limit, reading, Hardware(device, precision)
    return run(FillOptions(*shared, out, text, description, pair_layout, candidates, top, beams))
