from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.scored_rows import open_data, row_output
from tunefork.api.scoring import Method, method_settings
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import on_first
from tunefork.runtime.progress import note, progress

if TYPE_CHECKING:
    from tunefork.language_modeling.scorer import Scored

ROW_COLUMNS = ("logprob", "tokens")
TOKEN_COLUMNS = ("token_positions", "token_strings", "token_logprobs")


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


@command
def score(
    data: Data,
    *,
    model: Model,
    tokenizer: Tokenizer | None = None,
    method: Method = "auto",
    out: Location | None = None,
    per_token: bool = False,
    report: Location | None = None,
    window: int | None = None,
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
) -> ScoreResult:
    """Measure perplexity, with a causal or a masked model.

    Args:
        data: Texts, or rows of token ids.
        method: auto is causal for a causal model and pll for a masked one. cover is a cheap stand-in for pll.
        out: A file to write: each input row plus `logprob` (summed, in nats) and `tokens`.
        per_token: Add each scored token and its log-probability to the rows.
        report: An HTML page to write, with each token coloured by surprise, and the worst rows.
        window: The most tokens of a row that the model sees at once. By default, all that it holds.
        stride: How far each window of a long text is from the last. By default, half the window.
        protect: Tokens that are never masked or scored, such as speaker tags.
        passes: For cover: the passes over each row. 7 by default.
        repeats: For masked: how many times each row is masked anew. 1 by default.
        mask_rate: For masked: the share of tokens that are picked. 0.15 by default.
        random_rate: For masked: the share of picked tokens that become random ones. 0.1 by default.
        keep_rate: For masked: the share of picked tokens that stay. 0.1 by default.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    arguments = dict(locals())
    table = open_data(arguments)
    if report is not None:
        _check_report(Path(report), [*table.paths, *([] if out is None else [Path(out)])])

    from tunefork.api.resuming import resumable
    from tunefork.language_modeling.corpus import Corpus
    from tunefork.language_modeling.highlights import Highlights
    from tunefork.language_modeling.methods import kind_of
    from tunefork.language_modeling.perplexity import Tally, perplexity
    from tunefork.language_modeling.scorer import Scorer
    from tunefork.models.loading import load
    from tunefork.report.surprise import write_surprise_page
    from tunefork.runtime.devices import choose_compute

    corpus, chosen = Corpus.of(table, text, ids, limit), method_settings(arguments)
    compute = choose_compute(device, precision, model)
    scorer = Scorer(load(model, kind_of(chosen.method), compute.device, tokenizer), compute, chosen)
    total = corpus.check([scorer.passages])
    note(f"{scorer.loaded.name} on {compute}: scoring {corpus.column!r} by {chosen.method}")

    loaded, tally, highlights = scorer.loaded, Tally(scorer), Highlights(scorer.passages)
    columns = ROW_COLUMNS + TOKEN_COLUMNS * per_token
    resolved = arguments | {"method": chosen.method}
    with resumable("score", resolved, table, {"model": loaded.model, "tokenizer": loaded.tokenizer}, limit) as run:
        if run.finished:
            return ScoreResult(**run.finished)
        with row_output(table, out, columns) as (write, kept), progress("Scoring", total) as advance:
            for first, rows in corpus.chunks():
                results = scorer.score(corpus.passages(scorer.passages, first, rows), advance, run.dispatch)
                for scored in results:
                    tally.add(scored)
                    if report is not None:
                        highlights.add(scored)
                write(rows, [_values(scored, loaded.tokenizer, per_token) for scored in results])
            tally.finish(table.name)
        result = ScoreResult(
            method=chosen.method,
            texts=tally.texts,
            tokens=tally.tokens,
            perplexity=tally.perplexity,
            interval=tally.totals.interval(perplexity, seed),
            bits_per_byte=tally.bits_per_byte,
            window=scorer.windows.size,
            stride=scorer.windows.stride,
            output=kept,
        )
        if report is not None:
            on_first(write_surprise_page)(Path(report), result, highlights, model=loaded.name, data=table.name)
        return run.finish(result)


def _values(scored: Scored, tokenizer: Any, per_token: bool) -> tuple[Any, ...]:
    if not per_token:
        return scored.logprob, len(scored.logprobs)
    strings = tokenizer.convert_ids_to_tokens([scored.passage.ids[position] for position in scored.positions])
    return scored.logprob, len(scored.logprobs), scored.positions, [token or "" for token in strings], scored.logprobs


def _check_report(report: Path, others: Sequence[Path]) -> None:
    check_writable(report)
    if report.suffix.lower() not in (".html", ".htm"):
        raise TuneforkError(f"--report is {report}", "It is an HTML page, so end its name with .html.")
    if report.resolve() in [path.resolve() for path in others]:
        raise TuneforkError(f"--report {report} is also the input or the output", "Choose another name.")
