"""The report of `augment`."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.augmentation.result import Augmented, Background
from tunefork.augmentation.trial import ARMS, CLASSIFIERS, METRICS
from tunefork.report.page import write_page

WIDTH, HEIGHT = 360, 150  # of a curve
MOST_POINTS = 400
_CURVES = {
    "kept": "Share of samples that pass",
    "reward": "Reward",
    "kl": "KL to the generator before tuning, nats a row",
    "tokens": "Tokens a row",
}
_REASONS = {
    "not_needed": "Passed, but a better sample was kept",
    "label_in_doubt": "The judge doubted the label",
    "off_topic": "Too far from the label's real rows",
    "unfinished": "Cut off, or far too short",
    "stutter": "Repeated its words more than real rows do",
    "echo": "Echoed the prompt",
    "label_code": "Held a label's code",
    "foreign": "Markup or a script that no real row has",
    "near_copy": "A copy or near copy of another row",
    "no_text": "No words, or a broken character",
}


def write_report(result: Augmented, background: Background) -> None:
    curves = [drawn for name, title in _CURVES.items() if (drawn := _curve(title, background.history, name))]
    names = {
        "reasons": _REASONS,
        "arms": ARMS,
        "metrics": METRICS,
        "classifiers": CLASSIFIERS,
        "width": WIDTH,
        "height": HEIGHT,
    }
    values = {"curves": curves, "review_page": Path(result.review).name, **names, **vars(result), **vars(background)}
    write_page(Path(result.report), "augment.html", **values)


def _curve(title: str, history: Sequence[Mapping[str, float]], name: str) -> dict[str, Any] | None:
    """SVG points for the metric `name` and its running mean, or None where fewer than two steps have it."""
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
    return {
        "title": title,
        "raw": points([values[at] for at in shown]),
        "smooth": points(smooth),
        "ticks": [(y(tick), f"{tick:g}") for tick in ticks],
        "last_step": int(steps[-1]),
    }


def _round_ticks(low: float, high: float) -> list[float]:
    span = high - low or 1.0
    power = 10.0 ** math.floor(math.log10(span / 4))
    gap = next(factor * power for factor in (1, 2, 5, 10, 20) if span / (factor * power) <= 4)
    first = math.floor(low / gap)
    return [number * gap for number in range(first, max(first + 1, math.ceil(high / gap)) + 1)]
