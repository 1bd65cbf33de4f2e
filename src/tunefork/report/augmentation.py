"""The report of `augment`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunefork.augmentation.trial import ARMS, CLASSIFIERS
from tunefork.report.curves import curve
from tunefork.report.page import write_page
from tunefork.training.metrics import Metrics

_CURVES = {
    "reward": "Reward",
    "kl": "KL to the warmed-up generator, nats a row",
    "agreement": "Agreement with the label",
    "tokens": "Tokens a row",
}
_REASONS = {
    "not_needed": "Passed, but a better sample was kept",
    "label_in_doubt": "The classifier doubted the label",
    "unfinished": "Did not reach the end of a row",
    "near_copy": "A copy or near copy of another row",
    "no_text": "No words, or a broken character",
}


def write_report(
    path: Path, source: str, outcome: Mapping[str, Any], settings: Mapping[str, Any], history: Sequence[Metrics]
) -> None:
    curves = [drawn for name, title in _CURVES.items() if (drawn := curve(title, history, name))]
    names = {"reasons": _REASONS, "arms": ARMS, "classifiers": CLASSIFIERS}
    write_page(path, "augment.html", source=source, settings=settings, curves=curves, **names, **outcome)
