"""Did it help? Classifiers are trained with and without the new rows, and measured on other rows."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score

from tunefork.augmentation.judge import as_row, classifier_options, default_encoder
from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.output import OutputRow
from tunefork.augmentation.real_rows import RealRows
from tunefork.classification import tuning
from tunefork.classification.linear import Regression
from tunefork.classification.several import fit_sets
from tunefork.data.intervals import percentile_interval
from tunefork.data.labelled import reader_like
from tunefork.data.overlap import text_key, unseen
from tunefork.data.reading import open_eval_table
from tunefork.data.values import label_key
from tunefork.data.wording import join_words, split_words, words_and_marks
from tunefork.data.writing import check_output
from tunefork.models.classifier import labelling, load_classifier
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import scratch_folder

SEEDS, RESAMPLES = 5, 1000
EDITED_SHARE = 0.1
ARMS = {
    "real": "real rows alone",
    "repeated": "plus repeated rows",
    "edited": "plus swapped and dropped words",
    "new": "plus new rows",
}
_RIVALS = {"real": "the real rows alone", "repeated": "repeating rows", "edited": "swapping and dropping words"}
CLASSIFIERS = {"encoder": "tune classifier", "words": "Word counts"}
METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "micro_f1": "Micro F1"}
MOST_TEST_ROWS = 5000


class Rows(NamedTuple):
    texts: Sequence[str]
    targets: Any  # a number for each or, for several labels, a row of bool


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    scores: dict[str, Estimate]  # by arm
    gains: dict[str, Estimate]  # of the new rows over each other arm
    helped: bool  # whether every gain's interval lies above 0
    harmed: bool  # whether that of the gain over the real rows alone lies below 0

    @property
    def in_words(self) -> str:
        lost = self.gains["real"].value < 0
        arm = "real" if lost else min(self.gains, key=lambda arm: self.gains[arm].interval[0])
        gain, (low, high) = 100 * self.gains[arm].value, (100 * end for end in self.gains[arm].interval)
        if lost:
            outcome = "did harm" if self.harmed else "may have done harm"
        else:
            outcome = "helped" if self.helped else "did not help beyond chance"
        return f"the new rows {outcome}, {gain:+.1f} points ({low:+.1f} to {high:+.1f}) against {_RIVALS[arm]}"


@dataclass(frozen=True)
class Trial:
    metric: str
    rows: int
    seeds: int  # of the edits
    classifiers: dict[str, Verdict]  # the one that matters comes first


class EvalRows:
    def __init__(self, options: AugmentOptions, real: RealRows) -> None:
        self.real, self.labels, table = real, real.labels(), open_eval_table(options.eval, options.reading)
        check_output(options.out, inputs=table.paths)
        test = reader_like(real.reader, table, known=self.labels.numbers).sample(MOST_TEST_ROWS, options.training.seed)
        self.labels.check(test, table.name)
        known = {text_key(example.whole) for example in real.examples}
        self.test = unseen(test, lambda example: text_key(example.whole) in known)
        if not self.test:
            problem = f"every row of --eval ({table.name}) is also in DATA"
            raise TuneforkError(problem, "Give labelled rows that the generator has not seen.")

    def trial(self, options: AugmentOptions, new_rows: Sequence[OutputRow]) -> Trial:
        """Test whether the new rows help the best classifier that the real rows give, and one on word counts."""
        if options.judge.judge_model is None:
            options = options.with_values({"judge_model": default_encoder(options, self.real)})
        by_number = {example.number: example for example in self.real.examples}
        prompting = [by_number[row.source_row] for row in new_rows if row.source_row in by_number]
        real, new, sources, test = map(self._rows, (self.real.examples, new_rows, prompting, self.test))
        seed, macro, written = options.training.seed, options.wanted.balance, [as_row(r, r.label) for r in new_rows]
        predictions = {
            "encoder": {"real": self._by_best(options, []), "new": self._by_best(options, written)},
            "words": by_word_counts(real, new, sources, test, seed),
        }
        verdicts = {kind: verdict(found, np.array(test.targets), macro, seed) for kind, found in predictions.items()}
        return Trial(
            "micro_f1" if self.labels.several else "macro_f1" if macro else "accuracy", len(self.test), SEEDS, verdicts
        )

    def _by_best(self, options: AugmentOptions, synthetic: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """[1, test rows]: the predictions of what `tune classifier` makes of the real and the `synthetic` rows."""
        texts, balance = [example.input for example in self.test], options.wanted.balance
        with scratch_folder() as folder:
            tuning.run(classifier_options(folder, options, self.real, balance=balance, synthetic=synthetic))
            classifier = load_classifier(folder, choose_compute(options.hardware.device, "fp32"), texts[:2], packs=True)
            numbers = np.array([self.labels.numbers[label_key(name)] for name in classifier.labels])
            found = labelling(classifier).decisions(classifier(texts))
            return (found[:, numbers.argsort()] if self.labels.several else numbers[found])[None]

    def _rows(self, rows: Sequence[Any]) -> Rows:
        return Rows([f"{row.first or ''} {row.text}".lstrip() for row in rows], list(self.labels.targets(rows)))


def by_word_counts(real: Rows, new: Rows, sources: Rows, test: Rows, seed: int) -> dict[str, np.ndarray]:
    """For each arm, the predictions [seeds, test rows] of a regression on word counts.

    `sources` has, for each of the `new` rows, the real one that prompted it. The cheap stand-ins are made of those.
    """

    def predicted(added: Rows) -> np.ndarray:
        texts, targets = [*real.texts, *added.texts], np.array([*real.targets, *added.targets])
        features, weights = word_features(texts), np.ones(len(texts))
        if targets.ndim == 2:
            return fit_sets(features(texts), targets, weights)(features(test.texts)) > 0
        regression = Regression(1 + max(*targets, *test.targets))
        return regression.fit(features(texts), targets, weights)(features(test.texts)).argmax(-1)

    rngs = [random.Random(f"{seed} {number}") for number in range(SEEDS)]
    edited = [Rows([swap_and_drop(text, rng) for text in sources.texts], sources.targets) for rng in rngs]
    arms = {"real": [Rows([], [])], "repeated": [sources], "edited": edited, "new": [new]}
    return {arm: np.stack([predicted(added) for added in versions]) for arm, versions in arms.items()}


def swap_and_drop(text: str, rng: random.Random) -> str:
    """A tenth of the words, and at least one, changes place with another; then each is dropped one time in ten."""
    words = split_words(text)
    for _ in range(max(1, round(EDITED_SHARE * len(words))) if len(words) > 1 else 0):
        first, second = rng.sample(range(len(words)), 2)
        words[first], words[second] = words[second], words[first]
    return join_words([word for word in words if rng.random() >= EDITED_SHARE] or words)


def verdict(predictions: Mapping[str, np.ndarray], true: np.ndarray, macro: bool, seed: int) -> Verdict:
    """Compare the arms by their predictions [seeds or 1, rows]. A resample draws the same seeds and rows for all."""
    arms, rng = list(predictions), np.random.default_rng(seed)
    stacked = np.stack(np.broadcast_arrays(*predictions.values()))
    _, seeds, rows, *_ = stacked.shape
    if true.ndim == 2:  # of several labels, micro F1 needs only two counts a row
        stacked = np.stack([2 * (stacked & true).sum(-1), stacked.sum(-1) + true.sum(-1)], -1)
    whole, resampled = _scores(stacked, true, macro).mean(1), np.empty((RESAMPLES, len(arms)))
    for scores in resampled:
        drawn = rng.integers(rows, size=rows)
        scores[:] = _scores(stacked[:, :, drawn], true[drawn], macro)[:, rng.integers(seeds, size=seeds)].mean(1)

    def estimate(value: float, values: np.ndarray) -> Estimate:
        return Estimate(float(value), percentile_interval(values))

    by_arm = {arm: estimate(whole[n], resampled[:, n]) for n, arm in enumerate(arms)}
    gains = {arm: estimate(whole[-1] - whole[n], resampled[:, -1] - resampled[:, n]) for n, arm in enumerate(arms[:-1])}
    return Verdict(by_arm, gains, all(gain.interval[0] > 0 for gain in gains.values()), gains["real"].interval[1] < 0)


def _scores(predictions: np.ndarray, true: np.ndarray, macro: bool) -> np.ndarray:
    """Return [arms, seeds]: the accuracy, or the mean F1 of the labels that are true at least once, or micro F1."""
    if true.ndim == 2:
        return predictions[..., 0].sum(-1) / predictions[..., 1].sum(-1).clip(1)
    if not macro:
        return (predictions == true).mean(-1)
    # A call for each arm and seed would be too slow for the bootstrap, so each gets label numbers of its own.
    arms, seeds, _ = predictions.shape
    offsets = np.arange(arms * seeds).reshape(arms, seeds, 1) * (1 + max(predictions.max(), true.max()))
    wanted, said, labels = ((offsets + each).ravel() for each in (true, predictions, np.unique(true)))
    return f1_score(wanted, said, labels=labels, average=None).reshape(arms, seeds, -1).mean(-1)


def word_features(texts: Sequence[str]) -> Callable[[Sequence[str]], Any]:
    """Return a function from texts to a sparse matrix [texts, terms]. It knows only the terms of `texts`."""
    vectorizer = TfidfVectorizer(tokenizer=words_and_marks, token_pattern=None, lowercase=False, ngram_range=(1, 2))
    return vectorizer.fit(texts).transform
