import numpy as np
import pytest
from scipy.stats import ttest_rel

from tunefork.generation.measures import Gain

BEFORE = np.random.default_rng(0).random((12, 4))
NOISE = np.random.default_rng(1).normal(0, 0.2, (12, 4))


@pytest.mark.parametrize(("shift", "verdict"), [(0.3, "gain"), (-0.03, "no measurable gain"), (-0.3, "harm")])
def test_the_interval_is_that_of_a_paired_t_test_over_prompts(shift, verdict):
    after = BEFORE + NOISE + shift
    found = Gain.between(BEFORE, after)
    assert found.interval == pytest.approx(tuple(ttest_rel(after.mean(1), BEFORE.mean(1)).confidence_interval()))
    assert found.verdict == verdict


def test_the_samples_of_a_single_prompt_are_the_units():
    after = BEFORE + NOISE
    expected = ttest_rel(after.ravel(), BEFORE.ravel()).confidence_interval()
    assert Gain.between(BEFORE.reshape(1, -1), after.reshape(1, -1)).interval == pytest.approx(tuple(expected))


def test_a_higher_mean_of_the_few_samples_that_are_not_empty_is_no_gain():
    after = BEFORE + 5
    after[:, 1:] = np.nan
    assert Gain.between(BEFORE, after).verdict == "no measurable gain"
    assert Gain.between(BEFORE, after * np.nan) == Gain("no measurable gain")
