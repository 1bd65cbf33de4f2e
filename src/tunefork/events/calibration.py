"""The threshold under which a model scores best on held-out documents."""

import functools
from collections.abc import Sequence

import numpy as np

from tunefork.events.extractor import DEFAULT_THRESHOLD, Extractor
from tunefork.events.scoring import Counts, Scorer
from tunefork.runtime.memory import Halving
from tunefork.runtime.processes import spread

THRESHOLDS = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
SMOOTHING = [1, 2, 3, 2, 1]  # a few documents give a rough curve, so a point counts with its neighbours


def calibrate(extractor: Extractor, scorers: Sequence[Scorer]) -> float:
    """Set the extractor's threshold, and give its F1 with it."""
    by_document = spread(Halving(functools.partial(_counts, extractor)), scorers)
    scores = np.array([sum((counts[place] for counts in by_document), Counts()).f1 for place in range(len(THRESHOLDS))])
    best = np.convolve(np.pad(scores, len(SMOOTHING) // 2, mode="edge"), SMOOTHING, "valid").argmax()
    extractor.threshold = THRESHOLDS[best] if scores.any() else DEFAULT_THRESHOLD
    return float(scores[best])


def _counts(extractor: Extractor, scorers: Sequence[Scorer]) -> list[list[Counts]]:
    """By document and threshold."""
    counts = []
    for scorer, readings in zip(scorers, extractor.read([scorer.gold for scorer in scorers]), strict=True):
        found = [event for reading in readings for event in reading.events(THRESHOLDS[0])]
        counts.append([scorer.total(event for event in found if event.chance >= least) for least in THRESHOLDS])
    return counts
