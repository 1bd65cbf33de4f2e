"""Two scorers on the same rows, and the difference between them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.data.intervals import Interval
from tunefork.data.values import well_formed
from tunefork.language_modeling.corpus import Corpus, joined
from tunefork.language_modeling.methods import choose_method, kind_of
from tunefork.language_modeling.perplexity import COLUMNS, Tally, bits_per_byte, perplexity
from tunefork.language_modeling.scorer import Scored, Scorer
from tunefork.language_modeling.totals import Totals
from tunefork.models.loading import Loaded, load
from tunefork.models.special_tokens import Frame, decode, encode, special_ids
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn
from tunefork.runtime.user_code import describe

_PROBE = "Naïve CAFÉ owners  don't sell 1,250 ﬁgs.\n很好 x_y"


def load_against(first: Loaded, source: Any, tokenizer: Any, method: str, corpus: Corpus) -> Loaded:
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
    texts = [joined(row[corpus.column], corpus.table.name) for row in corpus.table.head]
    for loaded in (first, second):
        _warn_of_lost_text(loaded, texts)


def _warn_of_lost_text(loaded: Loaded, texts: list[str]) -> None:
    """What a tokenizer drops, such as letter case or unknown characters, costs its model no bits."""
    texts = [well_formed(text[:2000]).strip() for text in texts]
    lost = sum(decode(loaded.tokenizer, encode(loaded.tokenizer, text)).strip() != text for text in texts)
    if lost:
        warn(
            f"the tokenizer of {loaded.name} does not give back {lost:,} of the first {len(texts):,} texts as they "
            "were. What it loses costs no bits, so its bits per byte look better than they are."
        )


@dataclass(frozen=True)
class Difference:
    measure: str
    value: float
    interval: Interval | None


class Comparison:
    def __init__(self, first: Scorer, second: Scorer) -> None:
        self.first, self.second = Tally(first), Tally(second)
        self._paired = Totals(2 * COLUMNS)

    def add(self, first: Scored, second: Scored) -> None:
        self._paired.add(first.passage.key, *self.first.add(first), *self.second.add(second))

    def difference(self, seed: int) -> Difference:
        """The first minus the second. The bootstrap draws the same rows for both."""
        shared = self.first.scorer.loaded.tokenizer is self.second.scorer.loaded.tokenizer
        measure = perplexity if shared else bits_per_byte

        def gap(sums: np.ndarray) -> np.ndarray:
            return measure(sums[:COLUMNS]) - measure(sums[COLUMNS:])

        return Difference(measure.__name__, float(gap(self._paired.sums)), self._paired.interval(gap, seed))
