"""Sums over rows, with a bootstrap that needs neither the rows nor their order."""

import operator
from collections.abc import Callable

import numpy as np

from tunefork.data.intervals import Interval, percentile_interval

BUCKETS = 4096
RESAMPLES = 2000
_RESAMPLES_AT_ONCE = 100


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
