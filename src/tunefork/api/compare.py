from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tunefork.api.arguments import Data, Location, Model, Precision, Tokenizer, Words
from tunefork.api.calls import command
from tunefork.api.scored_rows import row_output
from tunefork.api.scoring import Method, method_settings, open_data
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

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
    precision: Precision = "fp32",
    seed: int = 0,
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
    """
    arguments = dict(locals())
    if against is None and window == against_window:
        raise TuneforkError("there is nothing to compare", "Give --against, or an --against-window of another size.")
    if against is None and against_tokenizer is not None:
        raise TuneforkError("--against-tokenizer needs --against", "One model has one tokenizer.")
    table = open_data(arguments)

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
    with row_output(table, out, COLUMNS) as (write, kept), progress("Scoring twice", 2 * total) as advance:
        for start, rows in corpus.chunks():
            results = [scorer.score(corpus.passages(scorer.passages, start, rows), advance) for scorer in scorers]
            pairs = list(zip(*results, strict=True))
            for pair in pairs:
                comparison.add(*pair)
            write(rows, [(a.logprob, len(a.logprobs), b.logprob, len(b.logprobs)) for a, b in pairs])
        comparison.first.finish(table.name)
        comparison.second.finish(table.name)
    difference = comparison.difference(seed)
    return CompareResult(
        method=chosen.method,
        texts=comparison.first.texts,
        tokens=comparison.first.tokens,
        against_tokens=comparison.second.tokens,
        perplexity=comparison.first.perplexity,
        against_perplexity=comparison.second.perplexity,
        bits_per_byte=comparison.first.bits_per_byte,
        against_bits_per_byte=comparison.second.bits_per_byte,
        window=scorers[0].windows.size,
        against_window=scorers[1].windows.size,
        measure=difference.measure,
        difference=difference.value,
        interval=difference.interval,
        output=kept,
    )
