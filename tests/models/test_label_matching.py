from types import SimpleNamespace

import pytest

from tunefork import TuneforkError
from tunefork.models.classifier import FunctionClassifier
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
        (["a,b", "x=1"], ["p, q", ">=2"], "x=1=p, q,a,b=>=2", [1, 0], "by --label-map"),
        (["a,b", "好"], ["NEG", "POS"], '"a,b"=POS，好＝NEG，unused=POS', [1, 0], "by --label-map"),
        (["0", "1"], ["LABEL_0", "LABEL_1"], None, [0, 1], "by number"),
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
        (["a"], "a:neg", "cannot read label_map="),
        (["a"], "a=neg,A=pos", "pairs 'a' with both"),
    ],
)
def test_labels_that_do_not_match_ask_for_a_map(labels, label_map, message):
    with pytest.raises(TuneforkError, match=message):
        match_labels(labels, classifier("NEG", "POS"), label_map)


def test_a_map_that_can_be_read_in_two_ways_is_refused():
    with pytest.raises(TuneforkError, match="can be read as"):
        match_labels(["a", "a=b"], classifier("b=c", "c"), "a=b=c")


def test_declared_names_match_by_their_numbers_too():
    labels, numbers = ["bad", "good"], {"good": 0, "bad": 1}
    assert match_labels(labels, classifier("0", "1"), None, numbers) == ({"bad": 1, "good": 0}, "by number")
    assert match_labels(labels, classifier("N", "P"), "0=P,1=N", numbers)[0] == {"bad": 0, "good": 1}
    with pytest.raises(TuneforkError, match="no label for the data's 'good'"):
        match_labels(labels, classifier("bad", "fine"), None, numbers)


def test_the_order_of_scikit_learn_s_classes_and_of_a_dict_means_nothing():
    class Pipeline:
        classes_ = ("blame", "praise")

        def predict_proba(self, texts):
            return [[0.5, 0.5]] * len(texts)

    for function in (Pipeline().predict_proba, lambda texts: [{"praise": 0.5, "blame": 0.5}] * len(texts)):
        judge = FunctionClassifier(function, "judge", ["text"])
        with pytest.raises(TuneforkError, match="label_map="):
            match_labels(["0", "1"], judge, None)
        assert match_labels(["0", "1"], judge, None, trusts_order=True)[1] == "by index"


def test_two_numbers_are_not_taken_for_the_first_two_of_three_labels():
    with pytest.raises(TuneforkError, match="label_map="):
        match_labels(["0", "1"], classifier("negative", "neutral", "positive"), None)


def test_a_misspelled_label_in_the_map_does_not_fall_back_to_its_name():
    with pytest.raises(TuneforkError, match="'poss', which the data lacks"):
        match_labels(["neg", "pos"], classifier("NEG", "POS"), "poss=NEG,neg=POS")
