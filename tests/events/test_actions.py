import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events.samples import EXAMPLES, document, spelled
from tunefork.events.actions import Trigger, annotate, learn_schema, lower_actions
from tunefork.events.corpus import read_corpus
from tunefork.events.decoding import Reading, coverage, round_trip
from tunefork.events.documents import Event
from tunefork.events.schema import ENTITY, TRIGGER
from tunefork.events.scoring import Counts, Scorer

RICH = document(
    "[Protein IL-2] {Up sets off} {Binding binding} of [Protein p53] at {Entity its tail}, "
    "not [Protein B cell factor] {Loss loss}",
    "T3 Theme:T4 Site:T5",
    "T2 Theme:E1 Cause:T1",
    "T7 Theme:T6",
)


def test_each_trigger_has_its_own_tags():
    (row,) = annotate([RICH])
    schema = learn_schema([row])
    up, binding = (
        [schema.tags.classes[tag] for tag in lower_actions(row, one, schema)] for one in sorted(row.triggers)[:2]
    )
    rest = "O O O_entity_B O_entity_I O_entity_I O_tri_B NA_R"
    assert (
        " ".join(up) == f"NA_L Arg_entity_B Arg_entity_I Arg_entity_I Tri_B Tri_I Arg_tri_B O O_entity_B O O O {rest}"
    )
    assert " ".join(binding) == (
        f"NA_L O_entity_B O_entity_I O_entity_I O_tri_B O_tri_I Tri_B O Arg_entity_B O Arg_O_B Arg_O_I {rest}"
    )


@pytest.mark.parametrize(
    "gold",
    [
        RICH,
        document("{Loss loss} of [P a] and [P b]", "T1 Theme:T2", "T1 Theme:T3"),
        document("[P a] {Binding binds} [P b] and [P c]", "T2 Theme:T1 Theme2:T3", "T2 Theme:T1 Theme2:T4"),
        document(
            "[P a] {Up drives} {Loss loss} of [P b] or [P c]",
            "T3 Theme:T4",
            "T3 Theme:T5",
            "T2 Theme:E1 Cause:T1",
            "T2 Theme:E2 Cause:T1",
        ),
        document(
            "[P a] {Made overexpression}", "T2 Theme:T1", more="T9\tUp 2 16\toverexpression\nE9\tUp:T9 Theme:E1\n"
        ),
        document("[P a]-{Up induced} anti{Growth angiogenic} work", "T3", "T2 Theme:E1 Cause:T1"),
    ],
    ids=["nested", "two events", "two Themes", "two nested", "two types at a word", "parts of words"],
)
def test_events_come_back_from_their_actions(gold):
    rows = annotate([gold])
    (decoded,) = round_trip([gold], rows, learn_schema(rows))
    assert spelled(decoded, gold.text) == spelled(gold.events, gold.text)


def test_what_cannot_be_expressed_is_counted():
    gold = document(
        "[P a] fell. Its {Loss loss} {Up rose}. [P b] {Up drives} [P c] as [P d] does [P e].",
        *("T2 Theme:T1", "T3 Theme:E1", "T5 Cause:T4 Theme:T6", "T5 Cause:T7 Theme:T6", "T5 Theme:T8"),
        more="M1\tNegation E1\nA1\tLevel E1 L2\n",
    )
    rows = annotate([gold])
    covered = coverage([gold], rows, learn_schema(rows))
    assert (covered.events, covered.across_sentences, covered.not_expressed) == (5, 2, 1)
    assert covered.passed_over == {"attribute": 1}


def test_an_events_chance_falls_with_each_doubt_and_a_needed_argument_is_taken_even_if_unlikely():
    gold = document("[P a] {Up drives} {Loss loss} of [P b]", "T3 Theme:T4", "T2 Theme:E1 Cause:T1", "T2 Theme:E1")
    (row,) = annotate([gold])
    schema = learn_schema([row])
    chances = np.zeros((2, len(row.sentence), len(schema.tags)))
    chances[0, 3, schema.tags.begin("Theme", TRIGGER)], chances[0, 1, schema.tags.begin("Cause", ENTITY)] = 0.9, 0.3
    chances[1, 5, schema.tags.begin("Theme", ENTITY)], chances[..., 0] = 0.25, 0.5
    reading = Reading(row.sentence, [Trigger(2, "Up"), Trigger(3, "Loss")], chances, np.ones(2), {}, schema)
    found = {spelled([event], gold.text)[0]: event.chance for event in reading.events(0)}
    assert found == pytest.approx({"loss(Theme=b)": 0.25, "drives(Theme=loss(Theme=b))": 0.9 * 0.25})
    assert [len(reading.events(least)) for least in (0.2, 0.24, 0.3)] == [2, 1, 0]


ROWS = annotate(read_corpus(EXAMPLES / "train"))
SCHEMA = learn_schema(ROWS)


@given(st.integers(0, 10**6))
def test_any_chances_decode_to_seen_shapes_without_cycles(seed):
    chance = np.random.default_rng(seed)
    sentence = ROWS[chance.integers(len(ROWS))].sentence
    words = sorted(chance.permutation(np.arange(1, len(sentence) - 1))[:5].tolist())
    triggers = [Trigger(word, str(chance.choice(SCHEMA.event_types))) for word in words]
    chances = chance.dirichlet([0.03] * len(SCHEMA.tags), (len(triggers), len(sentence)))

    def check(event, above):
        assert event.trigger not in above
        assert sorted(role for role, _ in event.arguments) in SCHEMA.shapes[event.trigger.type]
        for _, target in event.arguments:
            if isinstance(target, Event):
                check(target, [*above, event.trigger])

    for event in Reading(sentence, triggers, chances, np.ones(len(triggers)), {}, SCHEMA).events(0):
        check(event, [])


@pytest.mark.parametrize("name", ["ge11", "mlee"])
def test_the_actions_express_nine_tenths_of_a_public_corpus(shared_data, name):
    train, dev = (read_corpus(shared_data / "events" / f"{name}.tar.gz" / name / part) for part in ("train", "dev"))
    rows = annotate(dev)

    def f1(schema, approximate):
        scorers = [Scorer(one, approximate=approximate, task1=name == "ge11") for one in dev]
        return sum(map(Scorer.total, scorers, round_trip(dev, rows, schema)), Counts()).f1

    assert f1(learn_schema(rows), approximate=False) >= 0.9
    assert f1(learn_schema(annotate(train)), approximate=True) >= 0.9
