import pytest

from tunefork.augmentation.lots import Lot
from tunefork.augmentation.selection import _choose, _Pool
from tunefork.augmentation.sieve import Opinion, Verdict
from tunefork.data.examples import Example

USUAL = ["where is my card", "where is my parcel", "where is my order"]
ODD = "green ideas sleep furiously"


def chosen(likelihoods, quota, margins=(0.9,) * 4):
    source = Example(1, {}, "where is my money", "lost")
    drafts = zip([*USUAL, ODD], margins, likelihoods, strict=True)
    passed = [Verdict(text, None, Opinion(0.9, margin, 1.0), likelihood) for text, margin, likelihood in drafts]
    return [row.text for row in _choose(_Pool(Lot([source], [quota], [], 1), 4, 4, passed))]


def test_the_draft_least_like_the_others_comes_first_where_the_writer_tells_no_likelihood():
    assert chosen([0.0] * 4, quota=1) == [ODD]


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_a_draft_that_its_writer_found_unlikely_comes_last_however_new_it_is(scale):
    assert sorted(chosen([-1.0 * scale] * 3 + [-3.0 * scale], quota=3)) == sorted(USUAL)


def test_to_be_likelier_than_usual_earns_nothing():
    assert chosen([-0.1, -1.0, -1.0, -1.0], quota=2, margins=(0.8, 0.81, 0.8, 0.8)) == [ODD, USUAL[1]]
