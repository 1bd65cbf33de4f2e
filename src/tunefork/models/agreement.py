"""Whether a classifier agrees with real rows more than guessing would."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tunefork.data.examples import Example, Text, evenly_spaced
from tunefork.data.label_sets import LabelSet, members
from tunefork.models.classifier import Classifier, labelling
from tunefork.runtime.errors import TuneforkError

CHECKED_ROWS = 128
LEAST_SKILL, TRUSTED_SKILL = 0.15, 0.5  # as shares of the way from chance to no mistakes
LUCK = 1.28  # standard errors, which a judge at chance passes one time in ten
BAD_LUCK = 2.0  # and those that it falls short by one time in forty


def check_agreement(
    classifier: Classifier,
    outputs: Mapping[str, int],
    examples: Sequence[Example],
    how_matched: str,
    advice: str,
    *,
    needs_skill: bool,
) -> None:
    """Refuse a classifier that does worse than chance on the examples or, if it `needs_skill`, no better.

    Agreement is the mean over the wanted outputs, so that always naming the commonest does not pass for skill. A row
    on which the classifier is undecided does not count. Where no skill is needed, only its choice among the wanted
    outputs does, since it may rightly call every row neutral.
    """
    checked = evenly_spaced((one for one in examples if one.text.strip()), CHECKED_ROWS, lambda one: one.label)
    if checked and isinstance(checked[0].label, LabelSet):
        _check_sets(classifier, outputs, checked, how_matched, advice, needs_skill=needs_skill)
        return
    choices = range(len(classifier.labels)) if needs_skill else sorted({outputs[one.label] for one in checked})
    if len(choices) < 2:
        return
    said, labels = defaultdict[int, list[int]](list), {outputs[one.label]: one.label for one in checked}
    for example, row in zip(checked, classifier(_inputs(checked))[:, choices], strict=True):
        if (row == row.max()).sum() == 1:
            said[outputs[example.label]].append(choices[row.argmax()])
    if not said:
        if needs_skill:
            raise TuneforkError(f"{classifier.name} gives no real row a likeliest label", f"Check it. {advice}")
        return
    shares = {output: some.count(output) / len(some) for output, some in said.items()}
    agreement, chance = statistics.fmean(shares.values()), 1 / (len(said) if len(said) > 1 else len(choices))
    error = math.sqrt(chance * (1 - chance) * sum(1 / len(some) for some in said.values())) / len(said)
    is_worse = len(said) > 1 and agreement <= chance - BAD_LUCK * error
    if is_worse or (needs_skill and is_chance(agreement, chance, sum(map(len, said.values())))):
        worst = min(shares, key=shares.__getitem__)
        taken_for = classifier.labels[statistics.mode(said[worst])]
        raise TuneforkError(
            f"{classifier.name} agrees with {agreement:.0%} of the real rows, where guessing gives {chance:.0%}",
            f"The labels were matched {how_matched}, and it takes most rows of {labels[worst]!r} for {taken_for!r}.",
            advice,
        )


def _check_sets(
    classifier: Classifier,
    outputs: Mapping[str, int],
    checked: Sequence[Example],
    how_matched: str,
    advice: str,
    *,
    needs_skill: bool,
) -> None:
    """For each label, rows that have it and rows that lack it weigh the same. So guessing gives a half."""
    found = labelling(classifier).decisions(classifier(_inputs(checked)))[:, list(outputs.values())]
    true = np.array([[label in members(one.label) for label in outputs] for one in checked])
    shares = [
        (said[has].mean() + (~said[~has]).mean()) / 2
        for said, has in zip(found.T, true.T, strict=True)
        if 0 < has.mean() < 1
    ]
    agreement, rows = statistics.fmean(shares or [1.0]), max(1, int(true.sum()))
    if agreement <= 0.5 - BAD_LUCK * 0.5 / math.sqrt(rows) or (needs_skill and is_chance(agreement, 0.5, rows)):
        problem = f"{classifier.name} tells which real rows have a label {agreement:.0%} of the time, and guessing 50%"
        raise TuneforkError(problem, f"The labels were matched {how_matched}.", advice)


def _inputs(examples: Sequence[Example]) -> list[Text]:
    return [one.text.strip() if one.first is None else one.input for one in examples]


def is_chance(score: float, chance: float, rows: int) -> bool:
    by_luck = min(TRUSTED_SKILL, LUCK * math.sqrt(chance / (1 - chance) / rows))
    return (score - chance) / (1 - chance) < max(LEAST_SKILL, by_luck)
