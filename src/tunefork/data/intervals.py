"""Confidence intervals: how far a figure would move on another sample of rows."""

import math
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]


def wilson(share: float, count: int) -> Interval:
    """Wilson's interval, at 95 %."""
    spread = NormalDist().inv_cdf(0.975) ** 2 / count
    middle, half = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    return max(0.0, (middle - half) / (1 + spread)), min(1.0, (middle + half) / (1 + spread))


def percentile_interval(resampled: np.ndarray) -> Interval:
    """The bootstrap's interval, at 95 %, from the figure of each resample."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(low), float(high)
