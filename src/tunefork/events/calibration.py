"""The thresholds under which a model scores best on held-out documents."""

from collections.abc import Sequence

import numpy as np

from tunefork.events.extractor import Extractor, Thresholds
from tunefork.events.scoring import Counts, Scorer

TRIGGER_CHANCES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.65)
ARGUMENT_CHANCES = (0.1, 0.2, 0.35, 0.5, 0.65)


def calibrate(extractor: Extractor, scorers: Sequence[Scorer]) -> float:
    """Set the extractor's thresholds, and give its F1 with them."""
    documents = list(zip(scorers, extractor.read([scorer.gold for scorer in scorers]), strict=True))

    def f1(trigger: float, argument: float) -> float:
        counts = (
            scorer.total(event for reading in readings for event in reading.events(trigger, argument))
            for scorer, readings in documents
        )
        return sum(counts, Counts()).f1

    scores = np.array([[f1(trigger, argument) for argument in ARGUMENT_CHANCES] for trigger in TRIGGER_CHANCES])
    if not scores.any():
        extractor.thresholds = Thresholds()
        return 0.0
    # A few documents give a rough surface, so a point counts with its neighbours.
    around = np.lib.stride_tricks.sliding_window_view(np.pad(scores, 1, mode="edge"), (3, 3))
    row, column = np.unravel_index((scores + 2 * around.mean((2, 3))).argmax(), scores.shape)
    extractor.thresholds = Thresholds(TRIGGER_CHANCES[row], ARGUMENT_CHANCES[column])
    return float(scores[row, column])
