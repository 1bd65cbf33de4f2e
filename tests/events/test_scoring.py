import json
import re
import tarfile

import pytest

import tunefork
from tests.events.samples import EXAMPLES, files, write
from tunefork.events.corpus import read_corpus, read_predictions
from tunefork.events.scoring import Scorer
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


def test_equiv_lines_that_share_a_span_are_one_set(tmp_path):
    gold = write(tmp_path / "gold", files(MARKED, "T4 Theme:T5", more="*\tEquiv T6 T9\n*\tEquiv T5 T6\n"))
    assert tunefork.evaluate_events(write(tmp_path / "answer", files(MARKED, "T4 Theme:T9")), gold=gold).f1 == 1


@pytest.mark.parametrize(
    ("mode", "negation", "speculation"),
    [("approximate", (3, 2, 4, 2), (2, 1, 1, 1)), ("strict", (3, 1, 4, 1), (2, 1, 1, 1))],
)
def test_the_counts_of_negation_and_speculation_are_those_worked_out_here(tmp_path, cli, mode, negation, speculation):
    marked = "[P A] {Up raises} [P B] ([P b]), [P C], [P D] and [P E], which {Down fall}"
    gold = {
        "T2 Theme:T3 Cause:T1": ["Negation"],
        "T2 Theme:T5 Cause:T1": ["Negation", "Speculation"],
        "T2 Theme:T6 Cause:T1": [],
        "T8 Theme:T7": ["Negation", "Speculation"],  # the event is not found, so both are missed
    }
    answer = {
        "T2 Theme:T3 Cause:T1": ["Negation"],  # right
        "T2 Theme:T4 Cause:T1": ["Negation"],  # the same event under its other name, which counts once
        "T2 Theme:T5": ["Negation"],  # without its Cause: right only where an argument needs just its Themes
        "T2 Theme:T5 Cause:T1": ["Speculation"],  # right
        "T2 Theme:T6 Cause:T1": ["Negation"],  # a right event that is not negated
        "T8 Theme:T1": ["Negation"],  # a wrong event
    }
    for name, events in (("gold", gold), ("answer", answer)):
        modified = [(kind, number) for number, kinds in enumerate(events.values(), 1) for kind in kinds]
        lines = "".join(f"M{n}\t{kind} E{number}\n" for n, (kind, number) in enumerate(modified, 1))
        write(tmp_path / name, files(marked, *events, more=lines + "*\tEquiv T3 T4\n"))
    command = ("evaluate", "events", tmp_path / "answer", "--gold", tmp_path / "gold", "--mode", mode)
    result = cli(*command, "--json").json
    assert {kind: counts(row) for kind, row in result["modifiers"].items()} == {
        "Negation": negation,
        "Speculation": speculation,
    }
    assert counts(result) == (4, 3, 5, 3)
    assert re.search(r"Speculation +2 +1 +0\.500 +1\.000 +0\.667", cli(*command).out)


def test_every_predicted_event_that_is_not_counted_has_its_reason(tmp_path, cli):
    gold = files("[P A] ([P a]) was {Up raised}", "T3 Theme:T1", more="*\tEquiv T1 T2\n")
    wider = "T9\tUp 6 16\twas raised\nE3\tUp:T9 Theme:T1\n"
    answer = files("[P A] ([P a]) was {Up raised}", "T3 Theme:T1", "T3 Theme:T2", more=wider)
    write(write(tmp_path / "gold", gold), {".txt": gold[".txt"]}, "raw")
    write(write(tmp_path / "answer", answer), answer, "raw")
    command = ("evaluate", "events", tmp_path / "answer", "--gold", tmp_path / "gold")
    result = cli(*command, "--json").json
    assert (result["answer"], result["not_counted"]) == (1, {"repeated": 1, "surplus": 1, "without_gold": 3})
    assert cli(*command).out.count("Not counted") == 3
