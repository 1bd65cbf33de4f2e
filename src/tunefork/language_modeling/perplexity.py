"""Perplexity and bits per byte over any number of rows, with a bootstrap that needs neither them nor their order."""

import math
import operator
from collections import Counter
from collections.abc import Callable

import numpy as np

from tunefork.data.intervals import Interval, percentile_interval
from tunefork.language_modeling.scorer import Scored, Scorer
from tunefork.runtime.errors import TuneforkError, counted, listing
from tunefork.runtime.progress import note, warn

BUCKETS = 4096
RESAMPLES = 2000
_RESAMPLES_AT_ONCE = 100
COLUMNS = 3  # surprise in nats, tokens, bytes
MOST_UNKNOWN = 0.05


class Totals:
    """Each row falls into a bucket by a hash of its content, and the bootstrap resamples the buckets in use.

    Buckets are random groups of rows, so the interval is that of resampling rows. Copies of a row share a bucket, and
    so do not count as independent evidence.
    """

    def __init__(self, columns: int) -> None:
        self._buckets = [(0.0,) * columns] * BUCKETS

    def add(self, key: int, *values: float) -> None:
        self._buckets[key % BUCKETS] = tuple(map(operator.add, self._buckets[key % BUCKETS], values))

    @property
    def sums(self) -> np.ndarray:
        return np.sum(self._buckets, axis=0)

    def interval(self, statistic: Callable[[np.ndarray], np.ndarray], seed: int) -> Interval | None:
        """The 95 % interval of a function of the sums [columns, resamples]. One distinct row gives none."""
        used = np.array(list(filter(any, self._buckets)))
        if len(used) < 2:
            return None
        random = np.random.default_rng(seed)
        draws = (
            random.integers(len(used), size=(_RESAMPLES_AT_ONCE, len(used)))
            for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
        )
        sums = np.concatenate([[column[drawn].sum(axis=1) for column in used.T] for drawn in draws], axis=1)
        with np.errstate(all="ignore"):
            return percentile_interval(statistic(sums))


def perplexity(sums: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(sums[0] / np.maximum(sums[1], 1))


def bits_per_byte(sums: np.ndarray) -> np.ndarray:
    return sums[0] / math.log(2) / np.maximum(sums[2], 1e-9)


class Tally:
    """What one model has scored so far."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.totals = scorer, Totals(COLUMNS)
        self.texts = self.empty = self.unknown = self.unreadable = self.straddling = self.shortened = 0
        self.spelled, self.markers = Counter[int](), Counter[int]()

    def add(self, scored: Scored) -> tuple[float, int, float]:
        """Count a row, and return its `COLUMNS`."""
        passage, surprise, tokens = scored.passage, -scored.logprob, scored.tokens
        self.texts += 1
        self.unreadable += scored.unreadable
        self.empty += not (passage.scorable or scored.unreadable)
        if passage.focus is not None:
            self.straddling += passage.focus.straddles
            self.shortened += passage.focus.shortened
        if passage.spelled:
            self.spelled.update(passage.spelled)
        for token, count in scored.noted.items():
            if token in self.scorer.markers:
                self.markers[token] += count
            else:
                self.unknown += count
        # `masked` scores a sample of the tokens, which stands for the same share of the bytes.
        size = (self.scorer.passages.size(passage) or 0) * tokens / max(1, len(passage.scorable))
        self.totals.add(passage.key, surprise, tokens, size)
        return surprise, tokens, size

    @property
    def tokens(self) -> int:
        return int(self.totals.sums[1])

    @property
    def perplexity(self) -> float:
        return float(perplexity(self.totals.sums))

    @property
    def bits_per_byte(self) -> float | None:
        return float(bits_per_byte(self.totals.sums)) if self.totals.sums[2] else None

    def finish(self, place: str) -> None:
        """Refuse a result that rests on nothing, and say what would make one misleading."""
        name, windows = self.scorer.loaded.name, self.scorer.windows
        if self.empty + self.unreadable == self.texts:
            raise TuneforkError(
                f"{place} has nothing to score",
                "Every row is empty, or holds only special and protected tokens.",
                "Check the file, and the column named by --text or --ids.",
            )
        if not self.tokens:
            raise TuneforkError(
                f"no token of {place} was picked to be masked", "Raise --repeats or --mask-rate, or use --method pll."
            )
        if self.empty:
            note(f"{self.empty:,} of {self.texts:,} rows have nothing to score, and count for nothing")
        if self.straddling:
            note(
                f"in {self.straddling:,} of {self.texts:,} rows one token holds both the end of the prefix and the "
                "start of the text. It is scored with the text."
            )
        if self.shortened:
            note(
                f"{name}: {self.shortened:,} of {self.texts:,} conversations are longer than {windows.size:,} tokens, "
                "so each of their answers was given only as much of the turns before it as fits"
            )
        if self.spelled:
            spelled = f"the texts spell out {counted(self.spelled.total(), 'special token')} of {name}"
            note(f"{spelled}, which it takes as such and which are not scored: {self._each_of(self.spelled)}")
        if self.markers:
            note(
                f"{name}: added markers are scored like words, in {self.markers.total():,} of {self.tokens:,} tokens: "
                f"{self._each_of(self.markers)}. To leave them out, name them with --protect."
            )
        if self.scorer.divided:
            slid = f"scored in windows of {windows.size:,} tokens at a stride of {windows.stride:,}"
            how = f"cut into equal parts of at most {windows.cut_at:,} tokens" if windows.cut_at else slid
            note(f"{name}: {self.scorer.divided:,} of {self.texts:,} rows were {how}")
        if self.unknown > MOST_UNKNOWN * self.tokens:
            warn(
                f"{self.unknown / self.tokens:.0%} of the scored tokens are the unknown token, which is easy to "
                f"predict. The tokenizer of {name} does not suit this text."
            )
        if self.perplexity > self.scorer.loaded.limits.vocabulary / 2:
            warn(f"{name} does little better than guessing. Check that it was trained, and with this tokenizer.")

    def _each_of(self, counts: Counter[int]) -> str:
        return listing(self.scorer.loaded.tokenizer.convert_ids_to_tokens([token for token, _ in counts.most_common()]))
