import random

import numpy as np
import pytest

from tunefork.augmentation.trial import ARMS, Rows, by_word_counts, swap_and_drop, verdict


def rows_of(words_by_label, copies=1):
    pairs = [
        (f"{word} {number}", label)
        for label, words in enumerate(words_by_label)
        for word in words
        for number in range(copies)
    ]
    return Rows(*map(list, zip(*pairs, strict=True)))


REAL, TEST = rows_of(["abcde", "fghij"]), rows_of(["klmno", "pqrst"], copies=10)


def by_arm(predictions):
    return dict(zip(ARMS, predictions, strict=True))


@pytest.mark.parametrize(
    ("new", "accuracy", "words"),
    [(["klmno", "pqrst"], 1.0, "the new rows helped, +"), (["pqrst", "klmno"], 0.0, "the new rows did harm, -")],
    ids=["rows that teach the test's words", "rows with the wrong labels"],
)
def test_the_trial_tells_useful_rows_from_harmful_ones(new, accuracy, words):
    found = verdict(by_word_counts(REAL, rows_of(new), REAL, TEST, seed=0), np.array(TEST.targets), False, seed=0)
    assert found.scores["new"].value == accuracy
    assert found.scores["real"].value == found.scores["repeated"].value == 0.5
    assert (found.helped, found.harmed) == (accuracy == 1, accuracy == 0) and found.in_words.startswith(words)


def test_a_gain_on_few_rows_is_not_called_a_help_and_its_interval_is_the_binomial_one():
    true, predictions = np.zeros(400, dtype=int), np.zeros((4, 5, 400), dtype=int)
    predictions[:3, :, :100] = 1
    predictions[3, :, 100:195] = 1
    found = verdict(by_arm(predictions), true, macro=False, seed=0)
    assert found.gains["edited"].value == pytest.approx(5 / 400)
    assert not found.helped and "did not help beyond chance" in found.in_words
    assert (
        "may have done harm, -1.2" in verdict({"real": predictions[3], "new": predictions[0]}, true, False, 0).in_words
    )
    margin = 1.96 * (0.75 * 0.25 / 400) ** 0.5
    assert found.scores["real"].interval == pytest.approx((0.75 - margin, 0.75 + margin), abs=0.008)


def test_macro_f1_shows_a_rare_label_that_is_never_predicted():
    true = np.array([0] * 90 + [1] * 10)
    found = verdict(by_arm(np.zeros((4, 5, 100), dtype=int)), true, macro=True, seed=0)
    assert found.scores["new"].value == pytest.approx((180 / 190 + 0) / 2)


@pytest.mark.parametrize("text", [" ".join("abcdefghijklmnopqrst"), "这家饭菜很好吃送餐也快下次还会再来点一份的"])
def test_edited_rows_lose_a_tenth_of_their_words_and_gain_none(text):
    edits = [swap_and_drop(text, random.Random(seed)) for seed in range(200)]
    assert all(set(edit) <= set(text) for edit in edits) and len(set(edits)) > 190
    assert np.mean([len(edit) for edit in edits]) / len(text) == pytest.approx(0.9, abs=0.02)
