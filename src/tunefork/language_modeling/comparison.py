"""The job of `compare`: two scorers on the same rows, and the difference between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.data.chunks import Row
from tunefork.data.values import well_formed
from tunefork.language_modeling.answers import read_by, what_is_scored
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.methods import Scoring, choose_method, kind_of
from tunefork.language_modeling.perplexity import COLUMNS, Tally, Totals, bits_per_byte, perplexity
from tunefork.language_modeling.scorer import Scored, Scorer
from tunefork.models.loading import Loaded, load
from tunefork.models.special_tokens import Frame, decode, encode, special_ids
from tunefork.runs.resuming import StreamOptions, resumable, resume_commits
from tunefork.runs.rows import row_output
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note, progress
from tunefork.runtime.user_code import describe

ADDED_COLUMNS = ("logprob", "tokens", "against_logprob", "against_tokens")
_PROBE = "Naïve CAFÉ owners  don't sell 1,250 ﬁgs.\n很好 x_y"
MOST_LOST = 0.005  # of the characters other than spaces


class CompareOptions(StreamOptions):
    scoring: Scoring
    text: str | None
    ids: str | None
    against: Any
    against_tokenizer: Any
    against_window: int | None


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


def run(options: CompareOptions) -> CompareResult:
    against = options.against
    if against is None and options.scoring.window == options.against_window:
        raise TuneforkError("there is nothing to compare", "Give --against, or an --against-window of another size.")
    if against is None and options.against_tokenizer is not None:
        raise TuneforkError("--against-tokenizer needs --against", "One model has one tokenizer.")
    table = options.open_data(options.out)
    resume_commits("compare", options, table)
    corpus = Corpus.with_conversations(table, options.text, options.ids, options.limit)
    settings, compute = options.scoring.settings_for(options.model), options.compute(against)
    first = second = load(options.model, kind_of(settings.method), compute.device, options.tokenizer)
    models = {"model": first.model, "tokenizer": first.tokenizer}
    if against is not None:
        second = _load_against(first, against, options.against_tokenizer, settings.method, corpus)
        models |= {"against": second.model, "against_tokenizer": second.tokenizer}
    settings = replace(settings, cut=True, vocabulary=min(first.limits.vocabulary, second.limits.vocabulary))
    shorter = first.limits.length < second.limits.length  # it gets a row of ids in parts; the longer must hold it whole
    scorers = (
        Scorer(first, compute, replace(settings, any_length=shorter)),
        Scorer(second, compute, replace(settings, any_length=not shorter, window=options.against_window)),
    )
    corpus, chat = read_by(corpus, scorers)
    models |= chat
    total = 2 * corpus.check([scorer.passages for scorer in scorers])
    for scorer in scorers[: 1 if first.tokenizer is second.tokenizer else 2]:
        corpus.check_reads(scorer.unknown, "get no score on either side")
    if first.tokenizer is not second.tokenizer:
        _check_keeps_text(scorers, corpus)
    note(f"{first.name} against {second.name} on {compute}: scoring {what_is_scored(corpus)} by {settings.method}")

    ours, theirs, paired = Tally(scorers[0]), Tally(scorers[1]), Totals(2 * COLUMNS)
    with resumable("compare", options.with_values(vars(settings) | vars(settings.masking)), table, models) as stream:
        if stream.finished:
            return CompareResult(**stream.finished)
        with row_output(table, options.out, ADDED_COLUMNS) as (write, kept), progress("Scoring twice", total) as done:
            for start, rows in corpus.chunks():
                both = (one.score(corpus.passages(one.passages, start, rows), done, stream.dispatch) for one in scorers)
                pairs = [_on_equal_terms(*pair) for pair in zip(*both, strict=True)]
                for one, other in pairs:
                    paired.add(one.passage.key, *ours.add(one), *theirs.add(other))
                write(rows, [(*one.written, *other.written) for one, other in pairs])
            ours.finish(table.name)
            theirs.finish(table.name)
        return stream.finish(_result(ours, theirs, paired, kept))


def _on_equal_terms(*sides: Scored) -> Sequence[Scored]:
    """A row that one side cannot read counts for neither."""
    return [Scored(one.passage, unreadable=True) for one in sides] if any(s.unreadable for s in sides) else sides


def _result(first: Tally, second: Tally, paired: Totals, kept: Sequence[Row] | None) -> CompareResult:
    measure = perplexity if first.scorer.loaded.tokenizer is second.scorer.loaded.tokenizer else bits_per_byte

    def gap(sums: np.ndarray) -> np.ndarray:
        return measure(sums[:COLUMNS]) - measure(sums[COLUMNS:])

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
        measure=measure.__name__,
        difference=float(gap(paired.sums)),
        interval=paired.interval(gap, first.scorer.settings.seed),  # the bootstrap draws the same rows for both
        output=kept,
    )


def _load_against(first: Loaded, source: Any, tokenizer: Any, method: str, corpus: Corpus) -> Loaded:
    """Load the second model. If the two split text alike, it gets the first's tokenizer, and so the same targets."""
    if kind_of(choose_method(source, "auto")) != kind_of(method):
        raise TuneforkError(
            f"one of {first.name} and {describe(source)} is a causal model, and the other a masked one",
            "A masked model sees both sides of each token, so its perplexity is lower whatever its quality.",
            "Compare them on a task, with `evaluate pairs`.",
        )
    if tokenizer is None and not _has_tokenizer(source):
        tokenizer = first.tokenizer
    second = load(source, kind_of(method), next(first.model.parameters()).device, tokenizer)
    if _share_tokens(first.tokenizer, second.tokenizer):
        return replace(second, tokenizer=first.tokenizer, limits=replace(second.limits, tokenizer=first.tokenizer))
    _check_other_tokenizer(first, second, method, corpus)
    return second


def _has_tokenizer(source: Any) -> bool:
    name = getattr(source, "name_or_path", "") if hasattr(source, "parameters") else source
    if not name or not Path(name).is_dir():
        return bool(name)
    return any(any(Path(name).glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model", "adapter_config.json"))


def _share_tokens(first: Any, second: Any) -> bool:
    """Whether two tokenizers give the same ids, leaving aside tokens that were added to only one."""
    if first is second:
        return True
    smaller, larger = sorted([first.get_vocab(), second.get_vocab()], key=len)
    probe = _PROBE + decode(first, sorted(smaller.values())[-200:]).upper()
    added = {*first.get_added_vocab(), *second.get_added_vocab()}
    return (
        smaller.items() <= larger.items()
        and larger.keys() - smaller.keys() <= added
        and (encode(first, probe), Frame.of(first)) == (encode(second, probe), Frame.of(second))
        and special_ids(first) & set(smaller.values()) == special_ids(second) & set(smaller.values())
    )


def _check_other_tokenizer(first: Loaded, second: Loaded, method: str, corpus: Corpus) -> None:
    """Across tokenizers, only the probability of a whole text means the same."""
    problem = f"{first.name} and {second.name} have different tokenizers"
    if method != "causal":
        raise TuneforkError(
            problem,
            "A masked model's score depends on how the text is split: a word in more pieces gives more of itself away.",
            "It is no probability of the text, so not even bits per byte can be compared.",
            "Compare them on a task, with `evaluate pairs`. If they do share one, name it with --against-tokenizer.",
        )
    if corpus.holds_ids:
        raise TuneforkError(
            problem, f"The token ids in {corpus.table.name} mean different things to them.", "Give the rows as text."
        )


def _check_keeps_text(scorers: Sequence[Scorer], corpus: Corpus) -> None:
    """Refuse a tokenizer that drops text, such as letter case or unknown characters, which costs its model no bits."""
    texts = [well_formed(corpus.text(row, corpus.table.name)[:2000]) for row in corpus.table.head[: corpus.limit]]
    texts = [text for text in texts if not any(one.unknown.is_unreadable(text) for one in scorers)]
    given = Counter("".join("".join(texts).split()))
    for loaded in (scorer.loaded for scorer in scorers):
        lost = given - Counter("".join(decode(loaded.tokenizer, encode(loaded.tokenizer, text)) for text in texts))
        if lost.total() > MOST_LOST * given.total():
            raise TuneforkError(
                f"the tokenizer of {loaded.name} loses {lost.total() / given.total():.1%} of the characters of "
                f"{corpus.table.name}, such as {listing((one for one, _ in lost.most_common(3)))}",
                "What it loses costs no bits, so its bits per byte would look better than they are.",
                "Give texts that both tokenizers keep, such as lower-case ones, or use `evaluate pairs`.",
            )
