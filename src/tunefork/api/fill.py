from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.scored_rows import open_data, row_output
from tunefork.runtime.errors import TuneforkError, flag
from tunefork.runtime.progress import progress, warn

if TYPE_CHECKING:
    from tunefork.data.table import Table
    from tunefork.language_modeling.filling import Fill, Filler

COLUMNS = ("filled", "logprob", "fills")
MOST_BEAMS = 10_000


@dataclass(frozen=True)
class FillResult:
    fills: list[Fill]  # of the first text, best first
    texts: int
    truncated: int
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # of a table, where no `out` was named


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
    arguments = dict(locals())
    for name in ("top", "beams"):
        if arguments[name] is not None and not 1 <= arguments[name] <= MOST_BEAMS:
            raise TuneforkError(f"{flag(name)} is {arguments[name]}", f"It must be from 1 to {MOST_BEAMS:,}.")
    if isinstance(data, str) and not _names_a_file(data):
        table = None if out is None else open_data(arguments | {"data": [_one_row(data, description)]})
        arguments |= {"text": "text", "description": "description" if description else None}
    else:
        table = open_data(arguments)

    from tunefork.language_modeling.blanks import Blanks
    from tunefork.language_modeling.filling import Filler
    from tunefork.models.fast.dense import packed, unpacked
    from tunefork.models.loading.recent import load_again
    from tunefork.models.masked import MaskedModel
    from tunefork.runtime.devices import choose_compute

    compute = choose_compute(device, precision, model)
    loaded = load_again(model, "masked", compute.device, tokenizer)
    blanks = Blanks(loaded, candidates, pair_layout)
    filler = Filler(MaskedModel(loaded.model, compute), blanks, top or len(candidates) or 5, beams)
    if table is None:
        blanked = blanks.read(str(data), str(description or ""), "the text")
        # The caller's own model may change between calls, and packing its weights anew for one text would not pay.
        with packed() if isinstance(model, str | os.PathLike) else unpacked():
            result = FillResult(filler.fill([blanked])[0], 1, int(blanked.truncated), None)
    else:
        result = _fill_table(table, filler, arguments)
    if result.truncated:
        length = loaded.limits.length
        warn(f"{result.truncated:,} of {result.texts:,} texts were cut around their masks to {length:,} tokens")
    return result


def _fill_table(table: Table, filler: Filler, arguments: Mapping[str, Any]) -> FillResult:
    from tunefork.language_modeling.cloze import Cloze

    cloze = Cloze.of(table, filler.blanks, arguments["text"], arguments["description"], arguments["limit"])
    total, truncated = cloze.check()
    first: list[Fill] = []
    with row_output(table, arguments["out"], COLUMNS) as (write, kept), progress("Filling", total) as advance:
        for rows, texts in cloze.chunks():
            found = filler.fill(texts)
            write(rows, [(fills[0].text, fills[0].logprob, [asdict(one) for one in fills]) for fills in found])
            first = first or found[0]
            advance(len(rows))
    return FillResult(first, total, truncated, kept)


def _one_row(text: str, description: str | None) -> dict[str, str]:
    return {"text": text} | ({"description": description} if description else {})


def _names_a_file(data: str) -> bool:
    """One word with a file's ending is taken for a file even if there is none, so that the error says so."""
    if data == "-" or os.path.exists(data):  # noqa: PTH110 - Path.exists raises on a long text
        return True
    is_plain = not any(mark in data.lower() for mark in ("<mask>", "[mask]", " ", "\n"))
    return is_plain and bool(Path(data).suffix[1:].isalnum() or "*" in data)
