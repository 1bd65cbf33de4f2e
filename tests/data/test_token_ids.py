import numpy as np
import pytest

from tunefork import TuneforkError
from tunefork.data.token_ids import IdRow, id_row


@pytest.mark.parametrize(
    "cell",
    [[1, 0, 2], [[1, 0, 2]], [1.0, 0.0, 2.0], np.array([1, 0, 2]), "[1, 0, 2]", "1 0 2", "[ 1  0\n 2]", b"1,0,2"],
)
def test_ids_come_from_a_list_or_from_text(cell):
    assert id_row({"ids": cell}, "ids", "here") == IdRow([1, 0, 2], None, had_mask=False)


@pytest.mark.parametrize("mask, types", [("attention_mask", "token_type_ids"), ("input_mask", "segment_ids")])
def test_padding_on_either_side_goes_by_the_mask_and_not_by_the_id(mask, types):
    row = {"ids": [9, 0, 5, 9], mask: "[0, 1, 1, 0]", types: [0, 0, 1, 0]}
    assert id_row(row, "ids", "here") == IdRow([0, 5], [0, 1], had_mask=True)


@pytest.mark.parametrize("row", [{"ids": None}, {"ids": "[]"}, {"ids": [0, 0], "input_mask": [0, 0]}])
def test_an_empty_row_has_no_ids(row):
    assert id_row(row, "ids", "here").ids == []


@pytest.mark.parametrize(
    "row, said",
    [
        ({"ids": "a fine film"}, "not a list of whole numbers"),
        ({"ids": [1.5, 2]}, "not a list of whole numbers"),
        ({"ids": [1, None]}, "not a list of whole numbers"),
        ({"ids": "[1 2 ... 9]"}, "shortened"),
        ({"ids": [1, 2], "attention_mask": [1]}, "1 values for 2 token ids"),
        ({"ids": [1, 2], "attention_mask": [1, 2]}, "the mask holds 2"),
        ({"ids": [1, 2, 3], "attention_mask": [1, 0, 1]}, "position 2"),
    ],
)
def test_a_wrong_row_is_refused_with_its_place(row, said):
    with pytest.raises(TuneforkError, match=said) as refusal:
        id_row(row, "ids", "a.csv, row 3")
    assert "a.csv, row 3" in refusal.value.problem
