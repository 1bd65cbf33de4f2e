"""The geometry of a training curve, for a template to draw as SVG."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 360, 150
MOST_POINTS = 400


@dataclass(frozen=True)
class Curve:
    title: str
    raw: str  # SVG points
    smooth: str
    ticks: list[tuple[float, str]]  # (y, label)
    last_step: int
    width: int = WIDTH
    height: int = HEIGHT


def curve(title: str, history: Sequence[Mapping[str, float]], name: str) -> Curve | None:
    """The metric `name` by step with its running mean, or None where fewer than two steps have it."""
    steps = [metrics["step"] for metrics in history if name in metrics]
    values = [metrics[name] for metrics in history if name in metrics]
    if len(values) < 2:
        return None
    ticks = _round_ticks(min(values), max(values))
    shown = range(0, len(values), math.ceil(len(values) / MOST_POINTS))
    reach = max(1, len(values) // 20)

    def y(value: float) -> float:
        return round(HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    def points(heights: Sequence[float]) -> str:
        xs = (WIDTH * (steps[at] - 1) / (steps[-1] - 1) for at in shown)
        return " ".join(f"{x:.1f},{y(height)}" for x, height in zip(xs, heights, strict=True))

    smooth = [statistics.fmean(values[max(0, at - reach) : at + reach + 1]) for at in shown]
    labelled = [(y(tick), f"{tick:g}") for tick in ticks]
    return Curve(title, points([values[at] for at in shown]), points(smooth), labelled, int(steps[-1]))


def _round_ticks(low: float, high: float) -> list[float]:
    span = high - low or 1.0
    power = 10.0 ** math.floor(math.log10(span / 4))
    gap = next(factor * power for factor in (1, 2, 5, 10, 20) if span / (factor * power) <= 4)
    first = math.floor(low / gap)
    return [number * gap for number in range(first, max(first + 1, math.ceil(high / gap)) + 1)]
