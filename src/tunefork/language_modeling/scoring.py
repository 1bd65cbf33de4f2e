"""The job of `score`: the perplexity of a table, and the log-probability of each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunefork.data.writing import Location, check_replaceable
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.highlights import Highlights
from tunefork.language_modeling.methods import Scoring, open_scorer
from tunefork.language_modeling.perplexity import Tally, perplexity
from tunefork.language_modeling.scorer import Scored
from tunefork.runs.resuming import StreamOptions, resumable
from tunefork.runs.rows import row_output
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, progress

ROW_COLUMNS = ("logprob", "tokens")
TOKEN_COLUMNS = ("token_positions", "token_strings", "token_logprobs")


@dataclass(frozen=True)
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


def run(options: ScoreOptions, write_report: Callable[[Path, ScoreResult, Highlights, str, str], None]) -> ScoreResult:
    table, report = options.open_data(options.out), options.report
    if report is not None:
        check_replaceable(Path(report), inputs=table.paths)
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise TuneforkError(f"--report is {report}", "It is an HTML page, so end its name with .html.")
    corpus, scorer = Corpus.of(table, options.text, options.ids, options.limit), open_scorer(options, options.scoring)
    loaded, settings, total = scorer.loaded, scorer.settings, corpus.check([scorer.passages])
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
        )
        if report is not None:
            on_first(write_report)(Path(report), result, highlights, loaded.name, table.name)
        return stream.finish(result)


def _values(scored: Scored, tokenizer: Any, per_token: bool) -> tuple[Any, ...]:
    if not per_token:
        return scored.logprob, len(scored.logprobs)
    strings = tokenizer.convert_ids_to_tokens([scored.passage.ids[position] for position in scored.positions])
    return scored.logprob, len(scored.logprobs), scored.positions, [token or "" for token in strings], scored.logprobs
