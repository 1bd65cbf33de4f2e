import numpy as np

from tunefork.data.values import label_key

SPELLINGS = {
    "1": [1, 1.0, " 1", "1.0", "+1", "1e0", "１", np.int64(1), [1], b"1"],
    "0": [0, "0.0", "-0"],
    "10": [10, "10.0", "1E+1"],
    "0.5": [0.5, "0.50", ".5"],
    "007": ["007"],
    "1e999999999999": ["1e999999999999"],
    "12345678901234567891": [12345678901234567891],
    "very good": ["Very  Good ", "very\xa0good"],
    "café": ["cafe\u0301", "CAFÉ"],
    "true": [True, "TRUE"],
    "na": ["NA"],
    "": [None, float("nan"), " ", []],
}


def test_spellings_of_one_label_share_a_key():
    for key, spellings in SPELLINGS.items():
        assert [label_key(spelling) for spelling in spellings] == [key] * len(spellings)
