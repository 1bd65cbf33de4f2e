import json
import tarfile

import pytest

import tunefork
from tests.events.samples import EXAMPLES, files, write
from tunefork.events.corpus import read_corpus, read_predictions
from tunefork.events.evaluation import Scorer
from tunefork.runtime.errors import TuneforkError

COUNTS = ("gold", "gold_match", "answer", "answer_match")
MARKED = "[P A] {Up strongly} {Up drives} {Move entry} of [P B] ([P C]) into {Entity nuclei} {Up by} [P D]"
GOLD = ("T4 Theme:T5 ToLoc:T7", "T3 Theme:E1 Cause:T1")


def counts(score):
    return tuple(score[name] if isinstance(score, dict) else getattr(score, name) for name in COUNTS)


@pytest.mark.parametrize("mode", ["strict", "approximate"])
def test_the_counts_are_those_of_the_official_scorer(shared_data, mode):
    archive, dev = shared_data / "events/scorer-check.tar.gz", shared_data / "events/ge11.tar.gz/ge11/dev"
    with tarfile.open(archive) as tar:
        expected = json.load(tar.extractfile("expected.json"))["modes"][mode]
    result = tunefork.evaluate_events(archive, gold=dev, mode=mode, task1=True, missing="skip")
    assert counts(result) == counts(expected["totals"]["ALL-TOTAL"])
    assert {kind: counts(score) for kind, score in result.classes.items()} == {
        kind: counts(row) for kind, row in expected["classes"].items()
    }
    golds = {one.name: one for one in read_corpus(dev)}
    for answer in read_predictions(archive, golds):
        by_type = Scorer(golds[answer.name], approximate=mode == "approximate", task1=True).by_type(answer.events)
        official = {kind: counts(row) for kind, row in expected["per_document"][answer.name].items()}
        assert {kind: counts(found) for kind, found in by_type.items()} == official
        assert counts(result.per_document[answer.name]) == tuple(
            map(sum, zip((0,) * 4, *official.values(), strict=True))
        )


@pytest.mark.parametrize(
    ("events", "options", "expected"),
    [
        (GOLD, {"mode": "strict"}, (2, 2, 2, 2)),
        (("T4 Theme:T6 ToLoc:T7", GOLD[1]), {"mode": "strict"}, (2, 2, 2, 2)),  # an equivalent entity
        ((*GOLD, "T4 Theme:T6 ToLoc:T7"), {"mode": "strict"}, (2, 2, 2, 2)),  # the same event twice
        (("T4 Theme:T5", GOLD[1]), {"mode": "strict"}, (2, 0, 2, 0)),  # every role counts
        (("T4 Theme:T5", GOLD[1]), {"mode": "strict", "task1": True}, (2, 2, 2, 2)),
        (("T4 Theme:T5", GOLD[1]), {}, (2, 1, 2, 1)),  # of a nested event only the Themes count
        (("T4 Theme:T9 ToLoc:T7", GOLD[1]), {}, (2, 0, 2, 0)),
        ((GOLD[0], "T8 Theme:E1 Cause:T1"), {}, (2, 1, 2, 1)),  # a trigger far away
        ((), {}, (2, 0, 0, 0)),
    ],
)
def test_what_matches(tmp_path, events, options, expected):
    gold = write(tmp_path / "gold", files(MARKED, *GOLD, more="*\tEquiv T5 T6\n"))
    answer = write(tmp_path / "answer", {".a2": files(MARKED, *events)[".a2"]})
    assert counts(tunefork.evaluate_events(answer, gold=gold, **options)) == expected


@pytest.mark.parametrize(("mode", "f1"), [("strict", 0), ("approximate", 1)])
def test_an_approximate_trigger_may_take_in_the_next_word(tmp_path, mode, f1):
    gold = write(tmp_path / "gold", files("[P A] was {Up raised} today", "T2 Theme:T1"))
    answer = write(tmp_path / "answer", files("[P A] {Up was raised} today", "T2 Theme:T1"))
    assert tunefork.evaluate_events(answer, gold=gold, mode=mode).f1 == f1


@pytest.mark.parametrize(("entity", "f1"), [("[P A b]", 1), ("[Q A b]", 0), ("[P A] b", 0)])
def test_predicted_entities_match_by_span_and_type_and_not_by_id(tmp_path, entity, f1):
    gold = write(tmp_path / "gold", files("The [P A b] {Up rose}", "T2 Theme:T1"))
    content = files(f"[P The] {entity} {{Up rose}}", "T3 Theme:T2")
    answer = write(tmp_path / "answer", {".ann": content[".a1"] + content[".a2"]})
    assert tunefork.evaluate_events(answer, gold=gold).f1 == f1


def test_a_document_without_a_prediction_is_missed_unless_it_is_skipped(tmp_path, cli):
    answer = write(tmp_path, {".a2": (EXAMPLES / "dev/growth.a2").read_bytes()}, "growth")
    skipped = cli("evaluate", "events", answer, "--gold", EXAMPLES / "dev", "--missing", "skip")
    assert "'oxygen'" in skipped.err and "Approximate F1 1.000 on 1 document" in skipped.out
    counted = cli("evaluate", "events", answer, "--gold", EXAMPLES / "dev", "--json").json
    assert (counts(counted), counted["f1"]) == ((9, 5, 5, 5), pytest.approx(10 / 14))


def test_a_prediction_without_a_gold_document_is_refused():
    with pytest.raises(TuneforkError, match="has no gold document"):
        tunefork.evaluate_events(EXAMPLES / "dev", gold=EXAMPLES / "train")


def test_a_gold_text_without_annotations_is_named_and_not_scored(tmp_path, cli):
    content = files(MARKED, *GOLD)
    write(write(tmp_path / "gold", content), {".txt": content[".txt"]}, "raw")
    write(write(tmp_path / "answer", content), content, "raw")
    outcome = cli("evaluate", "events", tmp_path / "answer", "--gold", tmp_path / "gold", "--json")
    assert counts(outcome.json) == (2, 2, 2, 2) and "'raw', which cannot be scored" in outcome.err


@pytest.mark.parametrize(("answer", "f1"), [("Arg1:T1 Arg2:T3", 1), ("Arg2:T1 Arg1:T3", 0), ("Arg:T1 Arg2:T3", 1)])
def test_arg1_and_arg2_are_told_apart_in_an_answer_that_tells_them_apart(tmp_path, answer, f1):
    marked = "[P A] {Block blocks} [P B]"
    gold = write(tmp_path / "gold", files(marked, "T2 Arg1:T1 Arg2:T3"))
    assert tunefork.evaluate_events(write(tmp_path / "answer", files(marked, f"T2 {answer}")), gold=gold).f1 == f1
