import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork.data.values import label_key

SPELLINGS = {
    "1": [1, 1.0, " 1", "1.0", "+1", "1.000000e+00", "１", np.int64(1), [1], b"1"],
    "0": [0, "0.0", "-0"],
    "10": [10, "10.0"],
    "0.5": [0.5, "0.5"],
    "3.1": [3.1, np.float32(3.1), "3.0999999046325684"],
    "3.10": ["3.10"],
    "2e5": ["2E5"],
    "007": ["007"],
    "1e999999999999": ["1e999999999999"],
    "12345678901234567891": [12345678901234567891],
    "very good": ["Very  Good ", "very\xa0good"],
    "café": ["cafe\u0301", "CAFÉ", "\ufeffca\u00adf\u200de\u200b\u0301\u200e"],
    "❤": ["❤\ufe0f", "❤\ufe0e"],
    "(人)": ["（人）", "(\u2f08)", "(人\U000e0100)"],
    "e-mail": ["E\u2011mail"],
    "true": [True, "TRUE"],
    "na": ["NA"],
    "": [None, float("nan"), " ", [], "\u200b"],
}


def test_spellings_of_one_label_share_a_key():
    for key, spellings in SPELLINGS.items():
        assert [label_key(spelling) for spelling in spellings] == [key] * len(spellings)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x²", "x2"),
        ("①", "1"),
        ("Maße", "Masse"),
        ("-07", "-7"),
        ("👩\u200d🚒", "👩🚒"),
        ("👍🏽", "👍"),
        ("1\ufe0f\u20e3", "1"),
        ("می\u200cرود", "میرود"),
        ("🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f", "🏴"),
    ],
)
def test_labels_that_look_different_stay_apart(one, other):
    assert label_key(one) != label_key(other)


@given(st.text())
def test_a_key_is_its_own_key(label):
    assert label_key(label_key(label)) == label_key(label)
