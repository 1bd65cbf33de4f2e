from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.scored_rows import open_data, row_output
from tunefork.api.scoring import Method, method_settings
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

if TYPE_CHECKING:
    from tunefork.language_modeling.comparison import Comparison

COLUMNS = ("logprob", "tokens", "against_logprob", "against_tokens")


@dataclass(frozen=True)
class CompareResult:
    method: str
    texts: int
    tokens: int
    against_tokens: int
    perplexity: float
    against_perplexity: float
    bits_per_byte: float | None
    against_bits_per_byte: float | None
    window: int
    against_window: int
    measure: str  # what `difference` is in: perplexity, or bits_per_byte where the tokenizers differ
    difference: float  # the model's minus the other's, so below 0 the model is better
    interval: tuple[float, float] | None
    output: Sequence[dict[str, Any]] | None = field(repr=False)  # what `out` would hold, where none was named


@command
def compare(
    data: Data,
    *,
    model: Model,
    against: Model | None = None,
    tokenizer: Tokenizer | None = None,
    against_tokenizer: Tokenizer | None = None,
    method: Method = "auto",
    out: Location | None = None,
    window: int | None = None,
    against_window: int | None = None,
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
) -> CompareResult:
    """Compare two models, or one at two window sizes, on the same targets.

    Args:
        data: Texts, or rows of token ids.
        against: The other model. By default, the same one.
        against_tokenizer: Its tokenizer. By default the one beside it, or else the first model's.
        method: auto is causal for causal models and pll for masked ones. cover is a cheap stand-in for pll.
        out: A file to write: each input row plus `logprob`, `tokens`, `against_logprob` and `against_tokens`.
        window: The most tokens of a row that the model sees at once. Longer rows are cut into equal parts.
        against_window: The same for the other model. By default each sees all that it holds.
        stride: Slide the windows over long rows by this many tokens, instead of cutting the rows.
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
    if against is None and window == against_window:
        raise TuneforkError("there is nothing to compare", "Give --against, or an --against-window of another size.")
    if against is None and against_tokenizer is not None:
        raise TuneforkError("--against-tokenizer needs --against", "One model has one tokenizer.")
    table = open_data(arguments)

    from tunefork.api.resuming import resumable
    from tunefork.language_modeling.comparison import Comparison, load_against
    from tunefork.language_modeling.corpus import Corpus
    from tunefork.language_modeling.methods import kind_of
    from tunefork.language_modeling.scorer import Scorer
    from tunefork.models.loading import load
    from tunefork.runtime.devices import choose_compute

    corpus, chosen = Corpus.of(table, text, ids, limit), method_settings(arguments)
    compute = choose_compute(device, precision, model, against)
    first = load(model, kind_of(chosen.method), compute.device, tokenizer)
    second = first if against is None else load_against(first, against, against_tokenizer, chosen.method, corpus)
    chosen = replace(chosen, cut=True, vocabulary=min(first.limits.vocabulary, second.limits.vocabulary))
    # A row of ids must fit the longer model. The shorter one gets it in parts.
    shorter = first.limits.length < second.limits.length
    scorers = (
        Scorer(first, compute, replace(chosen, any_length=shorter)),
        Scorer(second, compute, replace(chosen, any_length=not shorter, window=against_window)),
    )
    total = corpus.check([scorer.passages for scorer in scorers])
    note(f"{first.name} against {second.name} on {compute}: scoring {corpus.column!r} by {chosen.method}")

    comparison = Comparison(*scorers)
    models = {"model": first.model, "tokenizer": first.tokenizer}
    models |= {} if against is None else {"against": second.model, "against_tokenizer": second.tokenizer}
    with resumable("compare", arguments | {"method": chosen.method}, table, models, limit) as run:
        if run.finished:
            return CompareResult(**run.finished)
        with row_output(table, out, COLUMNS) as (write, kept), progress("Scoring twice", 2 * total) as advance:
            for start, rows in corpus.chunks():
                sides = (
                    one.score(corpus.passages(one.passages, start, rows), advance, run.dispatch) for one in scorers
                )
                pairs = list(zip(*sides, strict=True))
                for pair in pairs:
                    comparison.add(*pair)
                write(rows, [(a.logprob, len(a.logprobs), b.logprob, len(b.logprobs)) for a, b in pairs])
            comparison.first.finish(table.name)
            comparison.second.finish(table.name)
        return run.finish(_result(comparison, seed, kept))


def _result(comparison: Comparison, seed: int, kept: Sequence[dict[str, Any]] | None) -> CompareResult:
    first, second, difference = comparison.first, comparison.second, comparison.difference(seed)
    return CompareResult(
        method=first.scorer.settings.method,
        texts=first.texts,
        tokens=first.tokens,
        against_tokens=second.tokens,
        perplexity=first.perplexity,
        against_perplexity=second.perplexity,
        bits_per_byte=first.bits_per_byte,
        against_bits_per_byte=second.bits_per_byte,
        window=first.scorer.windows.size,
        against_window=second.scorer.windows.size,
        measure=difference.measure,
        difference=difference.value,
        interval=difference.interval,
        output=kept,
    )
