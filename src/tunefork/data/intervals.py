"""How far a share would move on another sample of rows."""

import math
from statistics import NormalDist


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval, at 95 %."""
    spread = NormalDist().inv_cdf(0.975) ** 2 / count
    middle, half = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    return max(0.0, (middle - half) / (1 + spread)), min(1.0, (middle + half) / (1 + spread))
