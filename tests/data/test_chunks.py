import datetime

import pyarrow as pa
import pytest

from tunefork import TuneforkError
from tunefork.data.chunks import as_batch, conform


@pytest.mark.parametrize(
    "cell, text", [([1, True], "[1, true]"), ([True, 1], "[true, 1]"), ([0.5, True], "[0.5, true]")]
)
def test_a_boolean_in_a_list_does_not_become_a_number(cell, text):
    assert as_batch([{"x": cell}])["x"].to_pylist() == [text]


@pytest.mark.parametrize("values", [(0.5, True), (datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30))])
@pytest.mark.parametrize("order", [1, -1])
def test_values_that_arrow_would_make_alike_become_text(values, order):
    assert as_batch([{"x": value} for value in values[::order]])["x"].type == pa.string()


def test_an_integer_that_a_column_of_floats_would_round_is_refused_by_its_value():
    with pytest.raises(TuneforkError, match="one is 9007199254740993"):
        conform([{"x": 1}, {"x": 2**53 + 1}], pa.schema({"x": pa.float64()}))
