import numpy as np
import pytest

from tunefork.language_modeling.perplexity import Totals


def mean(sums):
    return sums[0] / sums[1]


@pytest.mark.parametrize("rows", [300, 20_000])
def test_the_interval_of_a_mean_is_the_textbook_one_with_fewer_or_more_rows_than_buckets(rows):
    random, totals = np.random.default_rng(0), Totals(2)
    values = random.normal(5, 2, rows)
    for key, value in zip(random.integers(2**62, size=rows), values, strict=True):
        totals.add(key, value, 1)
    half = 1.96 * values.std() / rows**0.5
    assert totals.interval(mean, 0) == pytest.approx((values.mean() - half, values.mean() + half), abs=0.15 * half)


def test_copies_of_one_row_give_no_interval():
    totals = Totals(2)
    for _ in range(5):
        totals.add(17, 3.0, 1)
    assert totals.interval(mean, 0) is None
