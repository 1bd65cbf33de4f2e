"""Did it help? Small classifiers are trained with and without the new rows, and with cheap stand-ins for them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor

from tunefork.classification.linear import Problem
from tunefork.classification.word_features import word_features
from tunefork.data.intervals import percentile_interval
from tunefork.data.wording import join_words, split_words
from tunefork.runtime.progress import progress

SEEDS, RESAMPLES = 5, 1000
EDITED_SHARE = 0.1
ARMS = {
    "real": "real rows alone",
    "repeated": "plus repeated rows",
    "edited": "plus swapped and dropped words",
    "new": "plus new rows",
}
_RIVALS = {"real": "the real rows alone", "repeated": "repeating rows", "edited": "swapping and dropping words"}
CLASSIFIERS = {"words": "Word counts", "encoder": "Sentence encoder"}

Features = Callable[[Sequence[str]], Any]  # to [texts, width], as `Problem` takes it


class Rows(NamedTuple):
    texts: Sequence[str]
    targets: Sequence[int]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    scores: dict[str, Estimate]  # by arm
    gains: dict[str, Estimate]  # of the new rows over each other arm
    helped: bool  # whether every gain's interval lies above 0

    @property
    def in_words(self) -> str:
        arm, least = min(self.gains.items(), key=lambda entry: entry[1].interval[0])
        low, high = (100 * end for end in least.interval)
        figure = f"{100 * least.value:+.1f} points ({low:+.1f} to {high:+.1f}) against {_RIVALS[arm]}"
        if self.helped:
            return f"the new rows helped, {figure}"
        return f"the new rows did not help{'' if high < 0 else ' beyond chance'}, {figure}"


@dataclass(frozen=True)
class Trial:
    metric: str
    rows: int
    seeds: int
    classifiers: dict[str, Verdict]


def run_trial(real: Rows, new: Rows, sources: Rows, test: Rows, embed: Features, *, macro: bool, seed: int) -> Trial:
    """Train on `real` with and without `new`, and measure on `test`.

    `sources` has, for each of the `new` rows, the real one that prompted it. The baselines are made of those.
    """
    labels = 1 + max(*real.targets, *test.targets)
    vectors: dict[str, Tensor] = {}

    def embedded(texts: Sequence[str]) -> Tensor:
        if unseen := [text for text in dict.fromkeys(texts) if text not in vectors]:
            vectors.update(zip(unseen, embed(unseen), strict=True))
        return torch.stack([vectors[text] for text in texts])

    kinds: dict[str, Callable[[Sequence[str]], Features]] = {"words": word_features, "encoder": lambda _: embedded}
    predictions = {kind: np.empty((len(ARMS), SEEDS, len(test.texts)), dtype=np.int64) for kind in kinds}
    copies = np.unique(np.array(real.texts, dtype=object), return_inverse=True)[1]  # or each is as wide as the longest
    with progress("Training small classifiers", SEEDS * len(kinds)) as advance:
        for number in range(SEEDS):
            rng = random.Random(f"{seed} {number}")
            edited = Rows([swap_and_drop(text, rng) for text in sources.texts], sources.targets)
            for kind, fitted_to in kinds.items():
                alone = Problem(fitted_to(real.texts)(real.texts), torch.tensor(real.targets), labels)
                choice = alone.choose(rng.getrandbits(32), copies)
                for arm, added in enumerate([Rows([], []), sources, edited, new]):
                    texts, targets = [*real.texts, *added.texts], torch.tensor([*real.targets, *added.targets])
                    features = fitted_to(texts)
                    head = Problem(features(texts), targets, labels).fit(choice)
                    predictions[kind][arm, number] = head(features(test.texts)).argmax(-1)
                advance()
    verdicts = {kind: verdict(found, np.array(test.targets), macro, seed) for kind, found in predictions.items()}
    return Trial("macro_f1" if macro else "accuracy", len(test.texts), SEEDS, verdicts)


def swap_and_drop(text: str, rng: random.Random) -> str:
    """A tenth of the words, and at least one, changes place with another; then each is dropped one time in ten."""
    words = split_words(text)
    for _ in range(max(1, round(EDITED_SHARE * len(words))) if len(words) > 1 else 0):
        first, second = rng.sample(range(len(words)), 2)
        words[first], words[second] = words[second], words[first]
    return join_words([word for word in words if rng.random() >= EDITED_SHARE] or words)


def verdict(predictions: np.ndarray, true: np.ndarray, macro: bool, seed: int) -> Verdict:
    """Compare the arms by predictions [arms, seeds, rows]. A resample draws the same seeds and rows for all arms."""
    rng, (_, seeds, rows) = np.random.default_rng(seed), predictions.shape
    whole = _scores(predictions, true, macro).mean(1)
    resampled = np.empty((RESAMPLES, len(ARMS)))
    for scores in resampled:
        drawn = rng.integers(rows, size=rows)
        scores[:] = _scores(predictions[:, :, drawn], true[drawn], macro)[:, rng.integers(seeds, size=seeds)].mean(1)

    def estimate(value: float, values: np.ndarray) -> Estimate:
        return Estimate(float(value), percentile_interval(values))

    by_arm = {arm: estimate(whole[n], resampled[:, n]) for n, arm in enumerate(ARMS)}
    others = list(ARMS)[:-1]
    gains = {arm: estimate(whole[-1] - whole[n], resampled[:, -1] - resampled[:, n]) for n, arm in enumerate(others)}
    return Verdict(by_arm, gains, all(gain.interval[0] > 0 for gain in gains.values()))


def _scores(predictions: np.ndarray, true: np.ndarray, macro: bool) -> np.ndarray:
    """Return [arms, seeds]: the accuracy, or the mean F1 of the labels that are true at least once."""
    if not macro:
        return (predictions == true).mean(-1)
    # A call for each arm and seed would be too slow for the bootstrap, so each gets label numbers of its own.
    arms, seeds, _ = predictions.shape
    offsets = np.arange(arms * seeds).reshape(arms, seeds, 1) * (1 + max(predictions.max(), true.max()))
    wanted, said, labels = ((offsets + each).ravel() for each in (true, predictions, np.unique(true)))
    return f1_score(wanted, said, labels=labels, average=None).reshape(arms, seeds, -1).mean(-1)
