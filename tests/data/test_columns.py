import pytest

from tunefork import TuneforkError
from tunefork.data.columns import find_column, optional_column
from tunefork.data.reading import open_table
from tunefork.data.values import text_of

SENTENCES = ["a fine film", "far too long", "warm and funny", "not for me"]
CLASSES = ["very good", "bad", "very good", "bad"]


@pytest.mark.parametrize("named", ["Review Text", "review text", "review_text", "2", 2])
def test_a_column_is_named_in_any_case_or_by_position(named):
    assert find_column(open_table({"text": CLASSES, "Review Text": SENTENCES}), "text", named) == "Review Text"


def test_a_wrong_name_gets_the_columns_and_the_closest():
    with pytest.raises(TuneforkError, match=r"(?s)no column 'reveiw' \(--text\).*'x', 'review'.*mean 'review'"):
        optional_column(open_table({"x": CLASSES, "review": SENTENCES}), "text", "reveiw")


def test_the_usual_names_are_found_and_the_plainest_wins():
    table = open_table({"content": SENTENCES, "TEXT": SENTENCES, "标签": CLASSES})
    assert (find_column(table, "text"), find_column(table, "label")) == ("TEXT", "标签")


@pytest.mark.parametrize("texts", [SENTENCES, ["很快好吃", "送餐太慢", "味道不错", "不会再来"]])
def test_columns_are_found_by_content_and_the_choice_is_stated(capsys, texts):
    table = open_table({"a": ["k1", "k2", "k3", "k4"], "b": CLASSES, "c": texts, "d": ["0.5"] * 4, "e": ["[5, 6]"] * 4})
    found = find_column(table, "text"), find_column(table, "label", besides=["c", "e"]), find_column(table, "ids")
    assert found == ("c", "b", "e")
    assert list(table.rows()) == list(table.rows())
    said = "took 'c' for the text (--text), 'e' for the token ids (--ids) and 'b' for the labels (--label)."
    assert capsys.readouterr().err == f"the data: {said}\n"


def test_two_readings_are_not_chosen_between():
    table = open_table({"first": SENTENCES, "second": SENTENCES})
    assert optional_column(table, "text") is None
    assert find_column(table, "text", besides=["first"]) == "second"
    with pytest.raises(TuneforkError, match=r"(?s)any of 'first', 'second'.*--text"):
        find_column(table, "text")


@pytest.mark.parametrize("values", [["4,5", "1,25"], ["12 500", "1,000"], [[1, 1], [1, 0]], ["3", "4"]])
def test_numbers_and_masks_are_not_token_ids(values):
    assert optional_column(open_table({"a": values}), "ids") is None


def test_codes_in_a_wide_table_are_not_its_text():
    assert optional_column(open_table({"a": ["k-1", "k-2"], "b": [1, 2], "c": [3, 4]}), "text") is None


@pytest.mark.parametrize(
    "value, text",
    [(None, ""), (float("nan"), ""), ([], ""), ("NA", "NA"), ("好".encode(), "好"), ([b"one"], "one"), (7, "7")],
)
def test_the_text_of_a_cell(value, text):
    assert text_of(value) == text
