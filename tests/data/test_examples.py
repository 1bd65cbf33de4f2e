from collections import Counter

from tunefork.data.examples import ExampleReader, evenly_spaced, hold_out, make_room
from tunefork.data.reading import open_table

SORTED = [{"text": f"row {n}", "label": "a" if n < 300 else "b" if n < 398 else "c"} for n in range(400)]


def reader(rows):
    return ExampleReader(open_table(rows), "text", "label")


def test_a_limit_takes_a_seeded_sample_of_every_label_from_a_sorted_file():
    sample = reader(SORTED).sample(41, seed=0)
    assert Counter(example.label for example in sample) == {"a": 30, "b": 10, "c": 1}
    assert max(example.number for example in sample if example.label == "a") > 200
    assert sample == reader(SORTED).sample(41, seed=0) != reader(SORTED).sample(41, seed=1)


def test_held_out_rows_cover_the_labels_and_share_no_text_with_training():
    training, held = hold_out(reader([*SORTED, *SORTED, {"text": "lone", "label": "d"}]).sample(None, 0), 40, seed=0)
    assert len(held) == 40
    assert {example.label for example in held} == {"a", "b", "c"}
    assert {example.label for example in training} == {"a", "b", "c", "d"}
    assert not {example.text for example in held} & {example.text for example in training}


def test_rows_without_a_text_or_a_label_are_skipped_and_counted(capsys):
    rows = reader([{"text": " ", "label": "a"}, {"text": "kept", "label": "A "}, {"text": "x", "label": None}])
    assert [(example.number, example.label) for example in rows.sample(None, 0)] == [(2, "a")]
    assert rows.skipped == 2
    assert "skipped 2 empty rows" in capsys.readouterr().err


def test_a_column_in_the_way_of_a_new_one_gets_a_free_name():
    assert make_room(["x", "input_x", "y"], ["x"]) == {"x": "input_input_x", "input_x": "input_x", "y": "y"}


def test_rows_to_show_cover_labels_that_alternate():
    assert Counter(evenly_spaced("ab" * 12, 4, label=str)) == {"a": 2, "b": 2}
