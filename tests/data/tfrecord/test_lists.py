import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork.data.tfrecord.lists import integer_lists


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5), max_size=5))
def test_lists_of_integers_become_what_arrow_makes_of_them(lists):
    lists = [*lists, [-1, -(2**63), 2**63 - 1]]
    assert integer_lists(lists).equals(pa.array(lists))


@pytest.mark.parametrize("item", [1.0, None, "1", [], True, 2**63, -(2**63) - 1, np.int64(1)])
def test_a_list_that_holds_anything_else_is_left_to_arrow(item):
    assert integer_lists([[1], [2, item, 3]]) is None


@pytest.mark.parametrize("cells", [[[1], None], [[1], (2,)], [[1], 2], [[], []], []])
def test_other_cells_and_lists_of_no_known_type_are_left_to_arrow(cells):
    assert integer_lists(cells) is None


def test_no_reference_is_gained_or_lost():
    row = [int("123456789")]
    before = sys.getrefcount(row), sys.getrefcount(row[0])
    integer_lists([row] * 100)
    after = sys.getrefcount(row), sys.getrefcount(row[0])
    assert after == before
