"""The few rows that a report shows, kept while all of them stream past."""

import heapq
from dataclasses import dataclass
from itertools import count

import numpy as np

from tunefork.language_modeling.passages import Passages
from tunefork.language_modeling.scorer import Scored

ROWS_SHOWN = 20
TOKENS_SHOWN = 400
MOST_NATS = 16  # the last bar of the histogram takes everything above


@dataclass(frozen=True)
class ShownRow:
    number: int
    tokens: int
    surprise: float  # nats a scored token
    pieces: list[tuple[str, list[float]]]  # text, and the surprise of each scored token in it
    hidden: int  # tokens beyond those shown


class Highlights:
    def __init__(self, passages: Passages) -> None:
        self.first: list[ShownRow] = []
        self.histogram = np.zeros(MOST_NATS, dtype=np.int64)
        self._passages, self._numbers = passages, count(1)
        self._worst: list[tuple[float, int, Scored]] = []

    def add(self, scored: Scored) -> None:
        number = next(self._numbers)
        if not scored.logprobs:
            return
        np.add.at(self.histogram, np.clip(np.negative(scored.logprobs), 0, MOST_NATS - 1).astype(int), 1)
        if len(self.first) < ROWS_SHOWN:
            self.first.append(self._shown(number, scored))
        keep = heapq.heappush if len(self._worst) < ROWS_SHOWN else heapq.heappushpop
        keep(self._worst, (-scored.logprob / len(scored.logprobs), -number, scored))

    @property
    def worst(self) -> list[ShownRow]:
        return [self._shown(-negated, scored) for _, negated, scored in sorted(self._worst, reverse=True)]

    def _shown(self, number: int, scored: Scored) -> ShownRow:
        repeats: dict[int, list[float]] = {}
        for position, logprob in zip(scored.positions, scored.logprobs, strict=True):
            repeats.setdefault(position, []).append(-logprob)
        pieces: list[tuple[str, list[float]]] = []
        waiting: list[float] = []  # tokens that begin a character
        for position, piece in enumerate(self._passages.pieces(scored.passage, TOKENS_SHOWN)):
            waiting += [float(np.mean(repeats[position]))] if position in repeats else []
            if piece:
                pieces.append((piece, waiting))
                waiting = []
        hidden = max(0, len(scored.passage.ids) - TOKENS_SHOWN)
        return ShownRow(number, len(scored.logprobs), -scored.logprob / len(scored.logprobs), pieces, hidden)
