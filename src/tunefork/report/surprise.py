"""The page of `score`: each token coloured by how much it surprised the model."""

import math
from pathlib import Path
from typing import Any

from tunefork.language_modeling.scoring import MOST_NATS, Highlights
from tunefork.report.page import write_page

SHADES = 6
NATS_A_SHADE = 2

METHODS = {
    "causal": "each token given those before it",
    "pll": "each token masked in turn",
    "pll-word": "each token masked in turn, with the rest of its word",
    "masked": "a random sample of tokens, corrupted as in training",
    "cover": "every token once, in a few passes with masks spread evenly",
}


def write_surprise_page(path: Path, result: Any, highlights: Highlights, model: str, data: str) -> None:
    counts = highlights.histogram.tolist()
    write_page(
        path,
        "surprise.html",
        result=result,
        meaning=METHODS[result.method],
        model=model,
        data=data,
        bars=[(nats, count / sum(counts), count / max(counts)) for nats, count in enumerate(counts)],
        last_bar=MOST_NATS - 1,
        sections=[("Worst rows", highlights.worst), ("First rows", highlights.first)],
        shade=_shade,
        probability=lambda nats: math.exp(-nats),
    )


def _shade(nats: float) -> int:
    return min(SHADES - 1, int(max(0, min(nats, MOST_NATS)) / NATS_A_SHADE))
