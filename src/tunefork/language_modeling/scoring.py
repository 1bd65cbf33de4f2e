"""The job of `score`: the perplexity of a table, and the log-probability of each row."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.data.writing import Location, check_replaceable
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.methods import Scoring, open_scorer
from tunefork.language_modeling.passages import Passages
from tunefork.language_modeling.perplexity import Tally, perplexity
from tunefork.language_modeling.scorer import Scored
from tunefork.runs.resuming import StreamOptions, resumable
from tunefork.runs.rows import row_output
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, progress

ROWS_SHOWN = 20
TOKENS_SHOWN = 400
MOST_NATS = 16  # the last bar of the histogram takes everything above
ROW_COLUMNS = ("logprob", "tokens")
TOKEN_COLUMNS = ("token_positions", "token_strings", "token_logprobs")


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


class ScoreOptions(StreamOptions):
    scoring: Scoring
    text: str | None
    ids: str | None
    per_token: bool
    report: Location | None


@dataclass(frozen=True)
class ScoreResult:
    method: str
    texts: int
    tokens: int
    perplexity: float
    interval: tuple[float, float] | None
    bits_per_byte: float | None
    window: int
    stride: int
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named
    special_tokens: int = 0  # that the texts spell out, and that are not scored
    unreadable: int = 0  # rows of mostly unknown tokens, which get no score


def run(options: ScoreOptions, write_report: Callable[[Path, ScoreResult, Highlights, str, str], None]) -> ScoreResult:
    table, report = options.open_data(options.out), options.report
    if report is not None:
        check_replaceable(Path(report), inputs=table.paths)
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise TuneforkError(f"--report is {report}", "It is an HTML page, so end its name with .html.")
    corpus, scorer = Corpus.of(table, options.text, options.ids, options.limit), open_scorer(options, options.scoring)
    loaded, settings, total = scorer.loaded, scorer.settings, corpus.check([scorer.passages])
    corpus.check_reads(scorer.unknown)
    note(f"{loaded.name} on {scorer.model.compute}: scoring {corpus.column!r} by {settings.method}")

    tally, highlights = Tally(scorer), Highlights(scorer.passages)
    columns = ROW_COLUMNS + TOKEN_COLUMNS * options.per_token
    used = options.with_values(vars(settings) | vars(settings.masking))
    with resumable("score", used, table, {"model": loaded.model, "tokenizer": loaded.tokenizer}) as stream:
        if stream.finished:
            return ScoreResult(**stream.finished)
        with row_output(table, options.out, columns) as (write, kept), progress("Scoring", total) as advance:
            for first, rows in corpus.chunks():
                results = scorer.score(corpus.passages(scorer.passages, first, rows), advance, stream.dispatch)
                for scored in results:
                    tally.add(scored)
                    if report is not None:
                        highlights.add(scored)
                write(rows, [_values(scored, loaded.tokenizer, options.per_token) for scored in results])
            tally.finish(table.name)
        result = ScoreResult(
            method=settings.method,
            texts=tally.texts,
            tokens=tally.tokens,
            perplexity=tally.perplexity,
            interval=tally.totals.interval(perplexity, settings.seed),
            bits_per_byte=tally.bits_per_byte,
            window=scorer.windows.size,
            stride=scorer.windows.stride,
            output=kept,
            special_tokens=tally.spelled.total(),
            unreadable=tally.unreadable,
        )
        if report is not None:
            on_first(write_report)(Path(report), result, highlights, loaded.name, table.name)
        return stream.finish(result)


def _values(scored: Scored, tokenizer: Any, per_token: bool) -> tuple[Any, ...]:
    if not per_token:
        return scored.written
    strings = tokenizer.convert_ids_to_tokens([scored.passage.ids[position] for position in scored.positions])
    return *scored.written, scored.positions, [token or "" for token in strings], scored.logprobs
