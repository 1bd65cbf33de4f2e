"""The report of `augment`."""

from pathlib import Path

from tunefork.augmentation.result import Augmented, Background
from tunefork.augmentation.trial import ARMS, CLASSIFIERS
from tunefork.report.curves import curve
from tunefork.report.page import write_page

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


def write_report(result: Augmented, background: Background) -> None:
    curves = [drawn for name, title in _CURVES.items() if (drawn := curve(title, background.history, name))]
    names = {"reasons": _REASONS, "arms": ARMS, "classifiers": CLASSIFIERS}
    write_page(Path(result.report), "augment.html", curves=curves, **names, **vars(result), **vars(background))
