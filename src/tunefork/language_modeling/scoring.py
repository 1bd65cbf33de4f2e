"""The job of `score`: the perplexity of a table, and the log-probability of each row or word."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.data.columns import IDS
from tunefork.data.conversations import find_layout
from tunefork.data.table import Table
from tunefork.data.token_ids import COMPANIONS
from tunefork.data.writing import Location, check_replaceable
from tunefork.language_modeling.answers import read_by, what_is_scored
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.methods import Scoring, open_scorer
from tunefork.language_modeling.passages import Passages
from tunefork.language_modeling.perplexity import Tally, perplexity
from tunefork.language_modeling.prefixes import PrefixedCorpus
from tunefork.language_modeling.score_output import by_row, by_word
from tunefork.language_modeling.scorer import Scored, Scorer
from tunefork.runs.resuming import StreamOptions, resumable, resume_commits
from tunefork.runs.rows import row_progress
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note

ROWS_SHOWN = 20
TOKENS_SHOWN = 400
GIVEN_TOKENS_SHOWN = 100  # of those, before the first that is scored
MOST_NATS = 16  # the last bar of the histogram takes everything above
_BINNED_AT_ONCE = 65_536


@dataclass(frozen=True)
class ShownRow:
    number: int
    tokens: int
    surprise: float  # nats a scored token
    pieces: list[tuple[str, list[float]]]  # text, and the surprise of each scored token in it
    skipped: int  # tokens before those shown
    hidden: int  # tokens beyond those shown


class Highlights:
    def __init__(self, passages: Passages) -> None:
        self.first: list[ShownRow] = []
        self.histogram = np.zeros(MOST_NATS, dtype=np.int64)
        self._passages, self._numbers = passages, count(1)
        self._worst: list[tuple[float, int, Scored]] = []

    def add(self, scored: Scored) -> None:
        number = next(self._numbers)
        if not scored.tokens:
            return
        logprobs = np.asarray(scored.logprobs)
        for start in range(0, len(logprobs), _BINNED_AT_ONCE):
            nats = -logprobs[start : start + _BINNED_AT_ONCE]
            np.add.at(self.histogram, np.clip(nats, 0, MOST_NATS - 1).astype(int), 1)
        if len(self.first) < ROWS_SHOWN:
            self.first.append(self._shown(number, scored))
        keep = heapq.heappush if len(self._worst) < ROWS_SHOWN else heapq.heappushpop
        keep(self._worst, (-scored.logprob / scored.tokens, -number, scored))

    @property
    def worst(self) -> list[ShownRow]:
        return [self._shown(-negated, scored) for _, negated, scored in sorted(self._worst, reverse=True)]

    def _shown(self, number: int, scored: Scored) -> ShownRow:
        repeats: dict[int, list[float]] = {}
        skipped = max(0, scored.passage.scorable[0] - GIVEN_TOKENS_SHOWN)
        end = bisect_left(scored.positions, skipped + TOKENS_SHOWN)
        for position, logprob in zip(scored.positions[:end], scored.logprobs[:end], strict=True):
            repeats.setdefault(position, []).append(-logprob)
        pieces: list[tuple[str, list[float]]] = []
        waiting: list[float] = []  # tokens that begin a character
        shown = self._passages.pieces(scored.passage, skipped + TOKENS_SHOWN)[skipped:]
        for position, piece in enumerate(shown, skipped):
            waiting += [float(np.mean(repeats[position]))] if position in repeats else []
            if piece:
                pieces.append((piece, waiting))
                waiting = []
        hidden = max(0, len(scored.passage.ids) - skipped - TOKENS_SHOWN)
        return ShownRow(number, scored.tokens, -scored.logprob / scored.tokens, pieces, skipped, hidden)


class ScoreOptions(StreamOptions):
    scoring: Scoring
    text: str | None
    ids: str | None
    prefix: str | None
    per_token: bool
    per_word: bool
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
    per_word: bool = field(default=False, repr=False)  # whether a row of `output` is a word


def run(options: ScoreOptions, write_report: Callable[[Path, ScoreResult, Highlights, str, str], None]) -> ScoreResult:
    table, report = options.open_data(options.out), options.report
    resume_commits("score", options, table)
    if report is not None:
        check_replaceable(Path(report), inputs=table.paths)
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise TuneforkError(f"--report is {report}", "It is an HTML page, so end its name with .html.")
    corpus, scorer = _corpus(table, options), open_scorer(options, options.scoring)
    if options.per_word:
        _check_finds_words(scorer)
    corpus, chat = read_by(corpus, [scorer], per_word=options.per_word)
    loaded, settings, total = scorer.loaded, scorer.settings, corpus.check([scorer.passages])
    corpus.check_reads(scorer.unknown)
    if table.paths:  # rows in memory may come from a loop, which stays quiet
        note(f"{loaded.name} on {scorer.model.compute}: scoring {what_is_scored(corpus)} by {settings.method}")

    tally, highlights = Tally(scorer), Highlights(scorer.passages)
    output = (by_word if options.per_word else by_row)(table, options.out, loaded.tokenizer, options.per_token)
    each_token = options.per_token or options.per_word or report is not None
    used = options.with_values(vars(settings) | vars(settings.masking))
    with resumable("score", used, table, {"model": loaded.model, "tokenizer": loaded.tokenizer} | chat) as stream:
        if stream.finished:
            return ScoreResult(**stream.finished)
        with output as (write, kept), row_progress("Scoring", table, total) as advance:
            for first, rows in corpus.chunks():
                passages = corpus.passages(scorer.passages, first, rows)
                results = scorer.score(passages, advance, stream.dispatch, each_token=each_token)
                for scored in results:
                    tally.add(scored)
                    if report is not None:
                        highlights.add(scored)
                write(first, rows, results)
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
            per_word=options.per_word,
        )
        if report is not None:
            on_first(write_report)(Path(report), result, highlights, loaded.name, table.name)
        return stream.finish(result)


def _corpus(table: Table, options: ScoreOptions) -> Corpus:
    if options.prefix is None and not options.per_word:
        return Corpus.with_conversations(table, options.text, options.ids, options.limit)
    if options.ids is not None or (options.text is None and _has_only_ids(table)):
        raise TuneforkError(
            f"{'--per-word' if options.per_word else '--prefix'} needs text, but the rows are token ids",
            "Give the rows as text, and leave out --ids. --per-token gives the score of each id.",
        )
    if options.prefix is None and (layout := find_layout(table, options.text)):
        return Corpus(table, layout.columns[0], limit=options.limit, layout=layout)
    return PrefixedCorpus.named(table, options.text, options.prefix, options.limit)


def _has_only_ids(table: Table) -> bool:
    return IDS in table.columns and set(table.columns) <= {IDS, *COMPANIONS}


def _check_finds_words(scorer: Scorer) -> None:
    if scorer.settings.method == "masked":
        raise TuneforkError(
            "--per-word needs the score of every token, but --method masked scores a random sample",
            "Use --method pll or pll-word, or cover, which is cheaper.",
        )
    if not scorer.loaded.tokenizer.is_fast:
        raise TuneforkError(
            f"--per-word cannot find the words of {scorer.loaded.name}",
            f"Its {type(scorer.loaded.tokenizer).__name__} does not say which characters each token stands for.",
            "Use --per-token, or a model that has a tokenizer.json.",
        )
