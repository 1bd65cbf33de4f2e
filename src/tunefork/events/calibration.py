"""The threshold under which a model scores best on held-out documents."""

from collections.abc import Sequence

import numpy as np

from tunefork.events.extractor import DEFAULT_THRESHOLD, Extractor
from tunefork.events.scoring import Counts, Scorer

THRESHOLDS = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
SMOOTHING = [1, 2, 3, 2, 1]  # a few documents give a rough curve, so a point counts with its neighbours


def calibrate(extractor: Extractor, scorers: Sequence[Scorer]) -> float:
    """Set the extractor's threshold, and give its F1 with it."""
    counts = [Counts() for _ in THRESHOLDS]
    for scorer, readings in zip(scorers, extractor.read([scorer.gold for scorer in scorers]), strict=True):
        found = [event for reading in readings for event in reading.events(THRESHOLDS[0])]
        for place, least in enumerate(THRESHOLDS):
            counts[place] += scorer.total(event for event in found if event.chance >= least)
    scores = np.array([count.f1 for count in counts])
    best = np.convolve(np.pad(scores, len(SMOOTHING) // 2, mode="edge"), SMOOTHING, "valid").argmax()
    extractor.threshold = THRESHOLDS[best] if scores.any() else DEFAULT_THRESHOLD
    return float(scores[best])
