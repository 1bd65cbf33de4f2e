from types import SimpleNamespace

import pytest

from tunefork import TuneforkError
from tunefork.models.label_matching import match_labels


def classifier(*labels):
    return SimpleNamespace(name="judge", labels=list(labels))


@pytest.mark.parametrize(
    ("labels", "outputs", "label_map", "expected", "how"),
    [
        (["negative", "positive"], ["POSITIVE", "NEGATIVE"], None, [1, 0], "by name"),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], None, [0, 1], "by index"),
        (["0", "1"], ["1", "0"], None, [1, 0], "by name"),
        (["bad", "good"], ["NEG", "POS"], "Good=pos, bad=0", [0, 1], "by --label-map"),
        (["1", "2", "5"], ["NEG", "POS"], {1: "NEG", 2.0: "NEG", "5": 1}, [0, 0, 1], "by --label-map"),
    ],
)
def test_labels_match_by_map_then_name_then_index(labels, outputs, label_map, expected, how):
    assert match_labels(labels, classifier(*outputs), label_map) == (dict(zip(labels, expected, strict=True)), how)


@pytest.mark.parametrize(
    ("labels", "label_map", "message"),
    [
        (["neg", "neutral"], None, "no label for the data's 'neutral'"),
        (["1", "2"], None, "no label for the data's '2'"),
        (["a", "b"], "a=neg", "no label for the data's 'b'"),
        (["a"], "a=happy", "'happy', which the classifier lacks"),
        (["a"], "a:neg", "cannot read --label-map"),
    ],
)
def test_labels_that_do_not_match_ask_for_a_map(labels, label_map, message):
    with pytest.raises(TuneforkError, match=message):
        match_labels(labels, classifier("NEG", "POS"), label_map)


def test_two_numbers_are_not_taken_for_the_first_two_of_three_labels():
    with pytest.raises(TuneforkError, match="--label-map"):
        match_labels(["0", "1"], classifier("negative", "neutral", "positive"), None)
