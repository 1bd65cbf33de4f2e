import pytest

import tunefork
from tests import tiny
from tests.language_modeling import models
from tunefork import TuneforkError


@pytest.fixture
def pair():
    """A model that much prefers the word "good"."""
    pair = models.masked()
    pair["model"].cls.predictions.bias.data[pair["tokenizer"].convert_tokens_to_ids("good")] += 20
    return pair


def rows(*pairs):
    return [{"sentence_good": good, "sentence_bad": bad, "linguistics_term": term} for good, bad, term in pairs]


def test_accuracy_is_given_by_group_and_a_tie_is_wrong(cli, pair, tmp_path):
    data = rows(*[("the good", "the bad", "a")] * 8, ("dull end", "good end", "b"), ("the end", "The end", "b"))
    tunefork.write_rows(tmp_path / "pairs.jsonl", data)
    words = ["evaluate", "pairs", tmp_path / "pairs.jsonl", "--model", tiny.save(tmp_path / "model", **pair)]
    found = cli(*words, "--json").json
    assert (found["method"], found["pairs"], found["accuracy"], found["ties"]) == ("pll", 10, 0.8, 1)
    assert found["groups"] == [{"name": "a", "pairs": 8, "accuracy": 1}, {"name": "b", "pairs": 2, "accuracy": 0}]
    assert found["interval"] == pytest.approx([0.4902, 0.9433], abs=1e-4)  # Wilson's, for 8 of 10
    assert "Accuracy by pll: 80.0% of 10 pairs" in cli(*words).out


def test_sentences_are_compared_by_their_summed_log_probability(pair):
    (row,) = tunefork.evaluate_pairs([{"x": "the film", "y": "the film was"}], good="x", bad="2", **pair).output
    expected = [models.pll(pair, pair["tokenizer"](text)["input_ids"]) for text in ("the film", "the film was")]
    assert [row["good_logprob"], row["bad_logprob"]] == pytest.approx(expected, abs=1e-3)
    assert row["correct"] is True


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"x": "a", "y": "b"}], {}, "Name it with good="),
        (rows(("a", "b", "")), {"group": "term"}, r"no column 'term' \(group=\)"),
        (rows(("a", "b", "")), {"bad": "sentence_good"}, "both the column"),
        (rows(("a", "b", ""), ("a", " ", "")), {}, r"'sentence_bad' is empty \(the data, row 2\)"),
        (rows(("a", "b", "")), {"method": "masked"}, "must be one of"),
    ],
)
def test_what_is_not_a_pair_is_refused(pair, data, options, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.evaluate_pairs(data, **pair, **options)


def test_the_blimp_folder_is_read_as_it_is(shared_data):
    result = tunefork.evaluate_pairs(shared_data / "blimp" / "data", limit=250, **models.causal())
    assert {group.name: group.pairs for group in result.groups} == {"anaphor_agreement": 150, "island_effects": 100}
