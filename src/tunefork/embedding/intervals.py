"""How far a figure would move on another sample of rows."""

from collections.abc import Callable

import numpy as np

from tunefork.data.intervals import Interval, percentile_interval

RESAMPLES = 1000
MOST_DRAWS = 20_000_000  # in all; very many rows get fewer resamples, but never under a fifth of them


def bootstrap(statistic: Callable[[np.ndarray], float], rows: int, seed: int) -> Interval | None:
    """The 95 % interval of a function of row numbers. There is none where the rows are too few to give one."""
    random = np.random.default_rng(seed)
    resamples = min(RESAMPLES, max(RESAMPLES // 5, MOST_DRAWS // rows))
    values = np.array([statistic(random.integers(rows, size=rows)) for _ in range(resamples)])
    if rows < 2 or np.isnan(values).mean() > 0.025:
        return None
    return percentile_interval(values[~np.isnan(values)])
