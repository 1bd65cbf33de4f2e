"""A label is one thing in training, measuring, classifying and judging."""

import json
import shutil

import pytest

import tunefork
from tests import tiny
from tests.data.test_declared import declaring
from tunefork.data.examples import ExampleReader
from tunefork.data.reading import open_table
from tunefork.generation.rewards import make_judge
from tunefork.models.classifier import load_classifier

TEXTS = [f"{word} {other}" for words in (tiny.GOOD, tiny.BAD) for word in words for other in words]
NUMBERS = [0] * 9 + [1] * 9
NAMED = declaring(["Praise", "Blame"], [*NUMBERS, -1], [*TEXTS, "good bad"])
NUMBERED = {"text": TEXTS, "label": NUMBERS}


@pytest.fixture(scope="module")
def train(tmp_path_factory, classifier_folder):
    def run(rows, **options):
        return tunefork.tune_classifier(
            rows, **{"model": classifier_folder, "steps": 0} | options, out=tmp_path_factory.mktemp("run")
        )

    return run


def keyword_judge(texts):
    return [[0.1, 0.9] if text.split()[0] in tiny.GOOD else [0.9, 0.1] for text in texts]


keyword_judge.labels = ["NEGATIVE", "POSITIVE"]


def test_codes_keep_their_spelling_and_lookalikes_are_one_label(train, tmp_path):
    labels = ["2.10", "2.1", "007", "+44", "1.0", "1", "❤️", "❤\u200b", "a,b=c"] * 2
    tuned = train({"text": TEXTS, "label": labels})
    assert tuned.labels == ["1", "2.1", "2.10", "007", "+44", "a,b=c", "❤️"]
    assert set(tunefork.classify(TEXTS, model=tuned.out).by_label) <= set(tuned.labels)


def test_a_file_s_own_names_are_learned_in_its_order_so_that_its_numbers_fit_too(train, tmp_path):
    tuned = train(NAMED, eval={"text": ["good good good", "bad bad bad"], "label": [0, 1]})
    assert (tuned.labels, tuned.rows, tuned.skipped, tuned.measured_rows) == (["Praise", "Blame"], 18, 1, 2)
    by_name, by_index = (tunefork.evaluate_classifier(rows, model=tuned.out) for rows in (NAMED, NUMBERED))
    assert by_name == by_index
    tunefork.classify(NAMED, model=tuned.out, out=tmp_path / "out.jsonl")
    assert [row["label"] for row in open_table(tmp_path / "out.jsonl").rows()][-11:] == ["Praise", *["Blame"] * 9, None]


def test_a_classifier_of_the_numbers_fits_the_file_that_names_them(train):
    tuned = train(NUMBERED, eval=declaring(["Praise", "Blame"], [0, 1], ["good good good", "bad bad bad"]))
    assert tuned.labels == ["0", "1"] and tuned.measured_rows == 2
    by_name, by_number = (tunefork.evaluate_classifier(rows, model=tuned.out) for rows in (NAMED, NUMBERED))
    assert by_name == by_number
    assert [row["label"] for row in tunefork.classify(NAMED, model=tuned.out).output] == [*NUMBERS, None]


def test_numbers_are_not_matched_to_names_that_were_only_sorted(train, tmp_path):
    tuned = train({"text": TEXTS, "label": ["praise"] * 9 + ["blame"] * 9})
    earlier = shutil.copytree(tuned.out, tmp_path / "earlier")
    config = json.loads((earlier / "config.json").read_bytes())
    del config["label_order_is_chosen"], config["has_off_topic_rule"]
    (earlier / "config.json").write_text(json.dumps(config), encoding="utf-8")
    for model in (tuned.out, earlier):
        with pytest.raises(tunefork.TuneforkError, match=r"(?s)Nobody chose their order.*label_map="):
            tunefork.evaluate_classifier(NUMBERED, model=model)
    assert tunefork.evaluate_classifier(NUMBERED, model=earlier, label_map="0=praise,1=blame").rows == 18


def test_rows_that_the_classifier_cannot_read_are_refused_or_count_in_no_figure(classifier_folder):
    with_stray = {"text": ["🎉", *TEXTS], "label": ["positive"] * 10 + ["negative"] * 9}
    assert tunefork.evaluate_classifier(with_stray, model=classifier_folder).rows == 18
    with pytest.raises(tunefork.TuneforkError, match="cannot read"):
        tunefork.classify(["🎉", "привет"], model=classifier_folder)


def test_a_match_by_position_that_the_rows_contradict_is_refused(generator_folder, tmp_path):
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)agrees with 0% .*label_map="):
        tunefork.evaluate_classifier(NUMBERED, model=keyword_judge)
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)agrees with 0% .*label_map="):
        tunefork.tune_reward(NUMBERED, model=generator_folder, classifier=keyword_judge, out=tmp_path)


@pytest.mark.parametrize(
    ("labels", "label_map"),
    [(["negative", "positive"] * 9, None), (["negative"] * 18, None), (NUMBERS, "0=NEGATIVE,1=POSITIVE")],
)
def test_a_prompt_s_label_may_be_what_its_continuation_is_to_be(labels, label_map):
    examples = list(ExampleReader(open_table({"text": TEXTS, "label": labels}), "text", "label"))
    judge = make_judge(load_classifier(keyword_judge, tiny.CPU, TEXTS[:2]), examples, label_map)
    assert judge.outputs[examples[0].label] == 0
