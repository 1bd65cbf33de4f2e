"""Did it help? Small classifiers are trained with and without the new rows, and with cheap stand-ins for them."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from torch import Tensor

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import read_new_rows
from tunefork.augmentation.real_rows import RealRows
from tunefork.classification.labelled import Labels
from tunefork.classification.linear import Regression
from tunefork.data.columns import find_column
from tunefork.data.examples import Example, ExampleReader
from tunefork.data.formats.lines import PLAIN_TEXT
from tunefork.data.intervals import percentile_interval
from tunefork.data.reading import open_table
from tunefork.data.wording import join_words, split_words, words
from tunefork.data.writing import check_output
from tunefork.models.language_fit import warn_of_misfit
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import note, progress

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

Features = Callable[[Sequence[str]], Any]  # to [texts, width], as `Regression` takes it
MOST_TEST_ROWS = 5000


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

    def embedded(texts: Sequence[str]) -> np.ndarray:
        if unseen := [text for text in dict.fromkeys(texts) if text not in vectors]:
            vectors.update(zip(unseen, embed(unseen), strict=True))
        return torch.stack([vectors[text] for text in texts]).numpy()

    kinds: dict[str, Callable[[Sequence[str]], Features]] = {"words": word_features, "encoder": lambda _: embedded}
    predictions = {kind: np.empty((len(ARMS), SEEDS, len(test.texts)), dtype=np.int64) for kind in kinds}
    with progress("Training small classifiers", SEEDS * len(kinds)) as advance:
        for number in range(SEEDS):
            rng = random.Random(f"{seed} {number}")
            edited = Rows([swap_and_drop(text, rng) for text in sources.texts], sources.targets)
            for kind, fitted_to in kinds.items():
                for arm, added in enumerate([Rows([], []), sources, edited, new]):
                    texts, targets = [*real.texts, *added.texts], np.array([*real.targets, *added.targets])
                    features = fitted_to(texts)
                    head = Regression(labels).fit(features(texts), targets, np.ones(len(texts)))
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


class EvalRows:
    def __init__(self, options: AugmentOptions, real: RealRows) -> None:
        self.options, self.real = options, real
        table = open_table(options.eval, options.reading)
        if check_output(options.out, inputs=table.paths) is PLAIN_TEXT:
            problem = f"--eval needs the new rows' labels, and {options.out} holds only texts"
            raise TuneforkError(problem, "Write them as CSV.")
        self.labels = Labels.of(real.examples, real.label_column, real.reader.table.name)
        text, label = (name if name in table.columns else None for name in (real.text_column, real.label_column))
        text = text or find_column(table, "text", besides=[label])
        test = ExampleReader(table, text).labelled(label).sample(MOST_TEST_ROWS, options.training.seed)
        self.labels.check(test, table.name)
        known = {text.strip() for text in real.texts}
        self.test = [example for example in test if example.text.strip() not in known]
        if not self.test:
            problem = f"every row of --eval ({table.name}) is also in DATA"
            raise TuneforkError(problem, "Give labelled rows that the generator has not seen.")
        if shared := len(test) - len(self.test):
            note(f"{table.name}: left out {shared:,} of the rows, which DATA has too")
        self.encoder = load_sentence_encoder(options.judge.judge_model, choose_compute(options.hardware.device, "fp32"))
        if options.judge.classifier is not None:  # or else the judge's training says so
            warn_of_misfit(self.encoder.loaded, real.texts, "encoder")

    def trial(self, out: Path) -> Trial:
        """Test whether the new rows in the file `out` help a small classifier."""
        new = read_new_rows(out, self.real.text_column)
        by_number = {example.number: example for example in self.real.examples}
        sources = self._rows([by_number[number] for number, _ in new])
        return run_trial(
            self._rows(self.real.examples),
            Rows([text for _, text in new], sources.targets),
            sources,
            self._rows(self.test),
            lambda texts: self.encoder.vectors(self.encoder.inputs(texts)[0]),
            macro=self.options.wanted.balance,
            seed=self.options.training.seed,
        )

    def _rows(self, examples: Sequence[Example]) -> Rows:
        return Rows([example.text for example in examples], self.labels.targets(examples).tolist())


def word_features(texts: Sequence[str]) -> Callable[[Sequence[str]], Any]:
    """Return a function from texts to a sparse matrix [texts, terms]. It knows only the terms of `texts`."""
    vectorizer = TfidfVectorizer(tokenizer=_words_and_marks, token_pattern=None, lowercase=False, ngram_range=(1, 2))
    return vectorizer.fit(texts).transform


def _words_and_marks(text: str) -> list[str]:
    return words(re.sub(r"[^\w\s]", r" \g<0> ", text))
