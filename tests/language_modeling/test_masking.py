import numpy as np
import pytest

from tunefork import TuneforkError
from tunefork.language_modeling.masking import Masking

MASK, REPLACEMENTS = 4, np.arange(10, 20)


@pytest.mark.parametrize(
    ("masking", "shares"), [(Masking(), (0.15, 0.8, 0.1, 0.1)), (Masking(0.4, 0.3, 0.0), (0.4, 0.7, 0.3, 0.0))]
)
def test_tokens_are_picked_masked_replaced_and_kept_at_the_stated_rates(masking, shares):
    targets, changed, ids = masking.corrupt(range(0, 400_000, 2), MASK, REPLACEMENTS, np.random.default_rng(0))
    changes = dict(zip(changed, ids, strict=True))
    shown = np.array([changes.get(target, -1) for target in targets])
    found = len(targets) / 200_000, np.mean(shown == MASK), np.mean(shown >= 10), np.mean(shown == -1)
    assert found == pytest.approx(shares, abs=0.006)
    assert set(changes) <= set(targets) <= set(range(0, 400_000, 2))


def test_a_row_with_nothing_to_pick_gives_no_targets():
    assert not any(Masking().corrupt([], MASK, REPLACEMENTS, np.random.default_rng(0)))


def test_shares_that_add_up_to_more_than_all_are_refused():
    with pytest.raises(TuneforkError, match=r"add up to 1\.2"):
        Masking(0.15, 0.6, 0.6)
