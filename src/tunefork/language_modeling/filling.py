"""Beam search over the blanks of a text, from left to right.

A fill's log-probability is the sum over its tokens, each given those before it while the later ones are masked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tunefork.language_modeling.blanks import Blanked, Blanks
from tunefork.models.masked import MaskedModel, Query
from tunefork.models.special_tokens import special_ids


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

    def fill(self, texts: Sequence[Blanked]) -> list[list[Fill]]:
        """The best fills of each text. The texts go through the model together, a blank at a time."""
        beams = [[_Beam(text.ids, text.types, (), 0.0)] for text in texts]
        for blank in range(max(len(text.choices) for text in texts)):
            rows = [row for row, text in enumerate(texts) if blank < len(text.choices)]
            growing = [(texts[row], beam) for row in rows for beam in beams[row]]
            grown = self._by_candidates(growing, blank) if self.blanks.candidates else self._freely(growing)
            for row in rows:
                longer = [beam for _ in beams[row] for beam in next(grown)]
                beams[row] = sorted(longer, key=lambda beam: -beam.logprob)[: self.width]
        return [
            [self._written(text, beam) for beam in best[: self.top]] for text, best in zip(texts, beams, strict=True)
        ]

    def _freely(self, growing: Sequence[tuple[Blanked, _Beam]]) -> Iterator[list[_Beam]]:
        queries = [Query(beam.ids, (beam.ids.index(self.blanks.mask),), beam.types) for _, beam in growing]
        found = self.model.likeliest(queries, self.width, self._allowed)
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
