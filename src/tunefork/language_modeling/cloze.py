"""The job of `fill`: the best fills for the masks of one text, or of each text in a table.

A fill's log-probability is the sum over its tokens, each given those before it while the later ones are masked.
"""

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunefork.data.chunks import Row
from tunefork.data.columns import find_column, named_column
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.data.writing import Location
from tunefork.language_modeling.blanks import Blanked, Blanks
from tunefork.language_modeling.corpus import joined
from tunefork.models.fast.dense import packed, unpacked
from tunefork.models.loading.kept import load_again
from tunefork.models.masked import MaskedModel, Query
from tunefork.models.special_tokens import special_ids
from tunefork.runs.rows import RowOptions, row_output
from tunefork.runtime.progress import note, progress

COLUMNS = ("filled", "logprob", "fills")
ROWS_AT_ONCE = 128
FILLS_AT_ONCE = 100_000  # partial ones, which bounds the memory of a wide search


@dataclass(frozen=True)
class Fill:
    text: str
    logprob: float
    words: list[str]  # one for each mask


class _Beam(NamedTuple):
    ids: tuple[int, ...]
    types: tuple[int, ...] | None
    fills: tuple[tuple[int, ...], ...]  # the tokens put into each blank so far
    logprob: float

    def with_next_blank_as(self, tokens: tuple[int, ...], at: int, logprob: float = 0.0) -> "_Beam":
        types = self.types and self.types[:at] + self.types[at : at + 1] * len(tokens) + self.types[at + 1 :]
        return _Beam(self.ids[:at] + tokens + self.ids[at + 1 :], types, (*self.fills, tokens), self.logprob + logprob)


class Filler:
    def __init__(self, model: MaskedModel, blanks: Blanks, top: int, beams: int) -> None:
        self.model, self.blanks, self.top, self.width = model, blanks, top, max(top, beams)
        self.at_once = max(1, FILLS_AT_ONCE // self.width)  # texts, or beams, to grow together

    def fill(self, texts: Sequence[Blanked]) -> list[list[Fill]]:
        """The best fills of each text. The texts go through the model together, a blank at a time."""
        beams = [[_Beam(text.ids, text.types, (), 0.0)] for text in texts]
        for blank in range(max(len(text.choices) for text in texts)):
            rows = [row for row, text in enumerate(texts) if blank < len(text.choices)]
            growing = [(texts[row], beam) for row in rows for beam in beams[row]]
            grown = self._by_candidates(growing, blank) if self.blanks.candidates else self._freely(growing)
            for row in rows:
                longer = (beam for _ in beams[row] for beam in next(grown))
                beams[row] = heapq.nlargest(self.width, longer, key=lambda beam: beam.logprob)
        return [
            [self._written(text, beam) for beam in best[: self.top]] for text, best in zip(texts, beams, strict=True)
        ]

    def _freely(self, growing: Sequence[tuple[Blanked, _Beam]]) -> Iterator[list[_Beam]]:
        queries = [Query(beam.ids, (beam.ids.index(self.blanks.mask),), beam.types) for _, beam in growing]
        parts = (queries[start : start + self.at_once] for start in range(0, len(queries), self.at_once))
        found = (best for part in parts for best in self.model.likeliest(part, self.width, self._allowed))
        for (_, beam), query, best in zip(growing, queries, found, strict=True):
            yield [beam.with_next_blank_as((token,), query.at[0], logprob) for token, logprob in best]

    def _by_candidates(self, growing: Sequence[tuple[Blanked, _Beam]], blank: int) -> Iterator[list[_Beam]]:
        mask, queries, targets = self.blanks.mask, [], []
        for text, beam in growing:
            at = beam.ids.index(mask)
            for tokens in text.choices[blank]:
                for done, token in enumerate(tokens):
                    partly = beam.with_next_blank_as(tokens[:done] + (mask,) * (len(tokens) - done), at)
                    queries.append(Query(partly.ids, (at + done,), partly.types))
                    targets.append([token])
        values = (logprob for (logprob,) in self.model.logprobs(queries, targets))
        for text, beam in growing:
            at = beam.ids.index(mask)
            yield [
                beam.with_next_blank_as(tokens, at, sum(next(values) for _ in tokens)) for tokens in text.choices[blank]
            ]

    def _written(self, text: Blanked, beam: _Beam) -> Fill:
        if self.blanks.candidates:
            words = [choices[tokens] for choices, tokens in zip(text.choices, beam.fills, strict=True)]
        else:
            words = [self.blanks.word(token) for (token,) in beam.fills]
        return Fill(self.blanks.filled(text, words), beam.logprob, [word.strip(" ") or word for word in words])

    @cached_property
    def _allowed(self) -> Tensor:
        tokenizer = self.blanks.tokenizer
        allowed = torch.ones(min(len(tokenizer), self.model.head.vocabulary), dtype=torch.bool)
        special = {*special_ids(tokenizer), *tokenizer.all_special_ids}
        allowed[[token for token in special if token < len(allowed)]] = False
        return allowed.to(self.model.compute.device)


class FillOptions(RowOptions):
    out: Location | None
    text: str | None
    description: str | None
    pair_layout: str
    candidates: Sequence[str]
    top: int | None
    beams: int


@dataclass(frozen=True)
class FillResult:
    fills: list[Fill]  # of the first text, best first
    texts: int
    truncated: int
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # of a table, where no `out` was named


def run(options: FillOptions) -> FillResult:
    is_text = isinstance(options.data, str) and not _names_a_file(options.data)
    if is_text and options.out is not None:
        row = {"text": options.data} | ({"description": options.description} if options.description else {})
        options = replace(options, data=[row], text="text", description="description" if options.description else None)
    table = None if is_text and options.out is None else options.open_data(options.out)

    compute = options.compute()
    loaded = load_again(options.model, "masked", compute.device, options.tokenizer)
    blanks, top = Blanks(loaded, options.candidates, options.pair_layout), options.top or len(options.candidates) or 5
    filler = Filler(MaskedModel(loaded.model, compute), blanks, top, options.beams)
    if table is None:
        blanked = blanks.read(str(options.data), str(options.description or ""), "the text")
        if blanks.unknown.id is not None and blanks.unknown.id in blanked.ids:
            blanks.unknown.check([blanked.context], "the text")
        # The caller's own model may change between calls, and packing its weights anew for one text would not pay.
        with packed() if isinstance(options.model, str | os.PathLike) else unpacked():
            result = FillResult(filler.fill([blanked])[0], 1, int(blanked.truncated), None)
    else:
        result = _fill_table(table, filler, options)
    if result.truncated:
        length = loaded.limits.length
        note(f"{result.truncated:,} of {result.texts:,} texts were cut around their masks to {length:,} tokens")
    return result


def _fill_table(table: Table, filler: Filler, options: FillOptions) -> FillResult:
    blanks, text = filler.blanks, options.text
    paired = None if options.description is None else named_column(table, "description", str(options.description))
    others = [column for column in table.columns if column != paired]
    masked = [column for column in others if any(blanks.pattern.search(text_of(row[column])) for row in table.head)]
    column = find_column(table, "text", masked[0] if text is None and len(masked) == 1 else text, besides=[paired])

    def read() -> Iterator[tuple[Row, Blanked]]:
        for number, row in enumerate(islice(table.rows(), options.limit), 1):
            place = f"{table.name}, row {number}"
            yield row, blanks.read(joined(row[column], place), joined(row[paired], place) if paired else "", place)

    def contexts() -> Iterator[str]:
        for _, blanked in read():  # this refuses a row that cannot be filled, before any is
            cut[blanked.truncated] += 1
            yield blanked.context

    cut = Counter[bool]()
    blanks.unknown.check(contexts(), table.name, "get no fills")
    first: list[Fill] = []
    with row_output(table, options.out, COLUMNS) as (write, kept), progress("Filling", cut.total()) as advance:
        pairs = read()
        while chunk := list(islice(pairs, min(ROWS_AT_ONCE, filler.at_once))):
            found = filler.fill([blanked for _, blanked in chunk])
            found = [
                [] if blanks.unknown.is_unreadable(one.context) else f for (_, one), f in zip(chunk, found, strict=True)
            ]
            write([row for row, _ in chunk], [_values(fills) for fills in found])
            first = first or next(filter(None, found), [])
            advance(len(chunk))
    return FillResult(first, cut.total(), cut[True], kept)


def _values(fills: list[Fill]) -> tuple[Any, ...]:
    return (fills[0].text, fills[0].logprob, [asdict(one) for one in fills]) if fills else (None, None, [])


def _names_a_file(data: str) -> bool:
    """One word with a file's ending is taken for a file even if there is none, so that the error says so."""
    if data == "-" or os.path.exists(data):  # noqa: PTH110 - Path.exists raises on a long text
        return True
    is_plain = not any(mark in data.lower() for mark in ("<mask>", "[mask]", " ", "\n"))
    return is_plain and bool(Path(data).suffix[1:].isalnum() or "*" in data)
