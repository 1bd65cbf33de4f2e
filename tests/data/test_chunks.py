import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork.data.chunks import as_batch


@given(st.lists(st.lists(st.integers(-(2**31), 2**31 - 1) | st.integers(-(2**40), 2**40), max_size=5), max_size=5))
def test_lists_of_integers_become_what_arrow_makes_of_them(lists):
    lists = [[1], *lists]
    assert as_batch([{"ids": ids} for ids in lists])["ids"].equals(pa.array(lists))


@pytest.mark.parametrize(
    "other", [[1.5], [None], [1.0, None], [""], [[]], [True], [2**70], [b""], [object], [False] * 5, ["iiiii"]]
)
def test_lists_that_only_begin_with_integers_are_not_taken_for_ids(other):
    column = as_batch([{"ids": [1]}, {"ids": other}])["ids"]
    assert column.type == pa.string() or column.to_pylist() == [[1], other]


@pytest.mark.parametrize("cell, text", [([1, True], "[1, true]"), ([0.5, True], "[0.5, true]")])
def test_a_boolean_in_a_list_does_not_become_a_number(cell, text):
    assert as_batch([{"x": cell}])["x"].to_pylist() == [text]
