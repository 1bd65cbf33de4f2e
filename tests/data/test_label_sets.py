"""Which files have several labels a row, two texts, or labels on tokens."""

import csv
import json

import numpy as np
import pytest

import tunefork
from tunefork.data.label_sets import members
from tunefork.data.labelled import reader_like, training_reader
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table

SETS = [["late"], ["rude"], ["rude", "late"], ["late", "rude"], [], ["it's 坏了", "late"]] * 3
TEXTS = [f"order number {number} did not go as it should" for number in range(len(SETS))]


def read(rows, separator=None, text=None, pair=None, label=None):
    return list(training_reader(open_table(rows, ReadOptions()), text, pair, None, label, separator))


def labelled(cells, column="label"):
    return [{"text": f"this is message {number} of many", column: cell} for number, cell in enumerate(cells * 3)]


@pytest.mark.parametrize(
    ("spell", "separator"),
    [
        (repr, None),
        (lambda labels: str(np.array(labels)), None),
        (lambda labels: str(set(labels)) if labels else "", None),
        (lambda labels: str(set(labels)), None),
        (lambda labels: str(tuple(labels)), None),
        (lambda labels: json.dumps({name: name in labels for name in ("late", "rude", "it's 坏了")}), None),
        (lambda labels: f"[{'，'.join(labels)}]", None),
        ("\n".join, "\\n"),
        (",".join, "，"),
        (", ".join, ","),
        ("，".join, ","),
        (lambda labels: "".join(f"{label}|" for label in labels), "|"),
    ],
)
def test_sets_in_a_csv_are_read_however_they_were_saved(tmp_path, spell, separator):
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "tags"), *zip(TEXTS, map(spell, SETS), strict=True)])
    examples = read(tmp_path / "rows.csv", separator)
    assert [set(members(one.label)) for one in examples] == [set(labels) for labels in SETS]
    assert examples[2].label == examples[3].label


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet", "xlsx"])
def test_lists_mean_the_same_after_convert(tmp_path, ending):
    rows = [{"text": text, "problems": labels} for text, labels in zip(TEXTS, SETS, strict=True)]
    tunefork.convert(rows, tmp_path / f"rows.{ending}")
    assert [set(members(one.label)) for one in read(tmp_path / f"rows.{ending}")] == [set(labels) for labels in SETS]


@pytest.mark.parametrize(
    ("cells", "separator"), [([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0], []], None), (["0,1,1", "1,0,0", "0,0,0"], ",")]
)
def test_lists_of_zeros_and_ones_mark_labels_by_their_places(cells, separator):
    assert [members(one.label) for one in read(labelled(cells), separator)[:3]] == [["1", "2"], ["0"], []]


def test_a_row_with_too_few_marks_is_refused_and_other_rows_may_list_the_places_instead():
    with pytest.raises(tunefork.TuneforkError, match=r"2 marks .* have 3 .*row 3"):
        read(labelled([[0, 1, 1], [1, 0, 0], [1, 0]]))
    reader = training_reader(open_table(labelled([[0, 1, 1], [1, 0, 0]])), *[None] * 5)
    assert [members(one.label) for one in reader_like(reader, open_table(labelled([[1, 2], [0]])))][:2] == [
        ["1", "2"],
        ["0"],
    ]


@pytest.mark.parametrize(
    "cells",
    [
        [["late"], ["rude"]],
        ["[0, 18]", "[18, 65]", "[65, 99]"],
        ["Sci/Tech", "World", "Food, Drink", "Food, Fresh"],
        ["billing", "billing/refund", "billing/invoice", "shop/refund"],
        ["[urgent]", "[usual]"],
        ["[0, 18]", "[19, 65]", "65+"],
        ["good", "bad", "[]"],
        ["Yes, fully", "Yes, partly", "No, fully", "No, partly"],
        ["card", "payment", "card payment"],
    ],
)
def test_cells_that_only_look_like_several_labels_are_one(cells):
    assert all(members(one.label) == [one.label] for one in read(labelled(cells)))


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["billing", "urgent", "billing,urgent"], ","),
        (["billing;urgent", "login;urgent", "billing", "login"], ";"),
        (["a|b", "b|a", "c"], "|"),
        (["物流", "质量", "物流、质量"], "、"),
        (["late", "rude", "late rude", "rude late"], " "),
        (["flight", "fare", "flight+fare"], "+"),
    ],
)
def test_plain_combinations_are_refused_until_the_flag_says_what_they_are(cells, separator):
    with pytest.raises(tunefork.TuneforkError, match=r"row \d") as refusal:
        read(labelled(cells))
    assert f'--label-separator "{separator}"' in str(refusal.value)
    assert max(len(members(one.label)) for one in read(labelled(cells), separator)) == 2
    assert {one.label for one in read(labelled(cells), "none")} == set(cells)


def test_a_separator_that_splits_nothing_is_refused_with_a_row():
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)';' splits no cell.*'billing,urgent' \(the data, row 2\)"):
        read(labelled(["billing", "billing,urgent"]), ";")


@pytest.mark.parametrize("names", [("question", "sentence"), ("text", "reply"), ("句子1", "句子2"), ("a", "b")])
def test_two_columns_of_text_are_refused_until_a_flag_says_what_to_do(names):
    first, second = names
    rows = [
        {first: text, second: f"we looked into case {n} again", "label": "ab"[n % 2]} for n, text in enumerate(TEXTS)
    ]
    with pytest.raises(tunefork.TuneforkError, match=f'--text "{first}" --pair "{second}"'):
        read(rows)
    assert read(rows, pair=second)[0].input == (rows[0][first], rows[0][second])
    assert read(rows, text=second)[0].input == rows[0][second]


def test_a_description_of_the_label_a_name_and_stray_remarks_are_no_second_text():
    rows = [
        {"text": text, "label": number % 2, "meaning": f"the customer was {'un' * (number % 2)}happy with it"}
        | {"author": f"Ann Lee{number}", "note": "ask the shop about this one" * (number == 3)}
        for number, text in enumerate(TEXTS)
    ]
    assert [one.input for one in read(rows)] == TEXTS


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"tokens": ["Ann", "saw", f"w{n}", "there"], "ner_tags": [1, 0, n % 3, 0]},
        lambda n: {"text": f"Ann saw w{n} there", "labels": ["B-PER", "O", "B-LOC", "O"]},
        lambda n: {"text": f"Ann saw w{n} there", "label": f"B-PER O {'BI'[n % 2]}-LOC O"},
        lambda n: {"text": f"Ann saw w{n} there", "label": ["NOUN", "VERB", "NOUN", "ADV"]},
        lambda n: {"text": f"小明去了{'北南东'[n % 3]}京", "label": [1, 1, 0, 0, 2, 2]},
        lambda n: {"text": f"Ann saw w{n} there", "label": [[0, 3, "PER"]] * (n % 2 + 1)},
        lambda n: {"text": f"Ann saw w{n} there", "spans": [{"start": 0, "end": 3, "label": "PER"}]},
        lambda n: {"input_ids": [2, 7 + n, 9, 3], "labels": [-100, 1, n % 2, -100]},
        lambda n: {"text": f"Ann saw w{n}, there.", "label": str([1, 0, 0, 2] + [0] * (n % 4))},
        lambda n: {"text": f"Ann saw w{n} there", "label": '[[0, 3, "PER"]]' if n % 2 else '[[4, 7, "LOC"]]'},
        lambda n: {"text": f"Ann saw w{n} there", "label": {"name": {"Ann": [[0, 2 + n % 2]]}}},
        lambda n: {"text": f"word{n} NNP {['O', 'B-PER', 'I-PER'][n % 3]}"},
        lambda n: {"text": f"word{n}", "label": ["O", "B-PER", "I-PER"][n % 3]},
    ],
)
def test_labels_on_tokens_are_refused_as_out_of_scope(row):
    with pytest.raises(tunefork.TuneforkError, match=r"named entities \(NER\), is out of scope"):
        read([row(number) for number in range(18)])
