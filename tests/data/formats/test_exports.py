"""The exports of Label Studio and doccano."""

import csv
import io
import json
import zipfile

import pytest

import tunefork
from tunefork.data.label_sets import members
from tunefork.data.labelled import training_reader
from tunefork.data.reading import open_table


def result(kind, value, name="verdict"):
    return {"from_name": name, "to_name": "body", "type": kind, "value": {kind: value}}


def chose(*choices, **fields):
    return {"result": [result("choices", list(choices))] if choices else [], "was_cancelled": False} | fields


def export(*annotations, **data):
    predictions = [chose("guessed")]
    tasks = [
        {"id": n, "annotations": some, "predictions": predictions, "data": {"text": f"Ticket {n} is here."} | data}
        for n, some in enumerate(annotations, 1)
    ]
    return json.dumps(tasks)


def flat(id, verdict, **data):
    """A row of JSON-MIN. A task without a verdict has no annotation."""
    done = {"annotator": 1, "annotation_id": 7, "lead_time": 2.5}
    said = {"verdict": verdict} | done if verdict else dict.fromkeys(done)
    return {"text": f"Ticket {id} is here."} | data | {"id": id} | said


def as_csv(rows, names):
    file = io.StringIO()
    writer = csv.DictWriter(file, names, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    return file.getvalue()


def learned(table):
    return [members(example.label) for example in training_reader(table, None, None, None, None, None)]


def test_a_task_takes_the_choice_of_its_ground_truth_or_of_most_annotations(rows_of, capsys):
    content = export(
        [chose("late")],
        [chose("late", was_cancelled=True), chose("lost")],
        [chose("late"), chose("lost"), chose("lost")],
        [chose("late"), chose("late"), chose("lost", ground_truth=True)],
        [chose("late"), chose("lost")],
        [chose("late", was_cancelled=True)],
        [],
        [chose()],
    )
    rows = rows_of("a.json", content)
    assert rows[0] == {"id": 1, "text": "Ticket 1 is here.", "verdict": "late"}
    assert [row["verdict"] for row in rows] == ["late", "lost", "lost", "lost", None, None, None, None]
    said = capsys.readouterr().err
    assert "no label for 3 tasks (id 6, 7, 8)" in said
    assert "no 'verdict' for 1 task (id 5)" in said
    assert "majority's 'verdict' for 1 task (id 3)" in said


def test_several_choices_are_several_labels_and_a_task_not_yet_done_is_not_learned_as_having_none(table_of):
    table = table_of("a.json", export([chose("late", "wet"), chose("wet", "late")], [chose("lost")], []))
    assert learned(table) == [["late", "wet"], ["lost"]]


def test_what_was_annotated_wins_over_a_label_that_was_imported(table_of, rows_of):
    assert learned(table_of("a.json", export([chose("late")], [chose("lost")], label="old"))) == [["late"], ["lost"]]
    minimal = json.dumps([flat(1, "late", label="old"), flat(2, "lost", label="old")])
    assert learned(table_of("b.json", minimal)) == [["late"], ["lost"]]
    (row,) = rows_of("c.json", export([chose("late")], verdict="old"))
    assert (row["verdict"], row["data.verdict"]) == ("late", "old")


def test_each_control_is_a_column_and_spans_are_left_out(rows_of, capsys):
    span = {"from_name": "who", "type": "choices", "value": {"start": 0, "end": 6, "choices": ["thing"]}}
    results = [result("taxonomy", [["Post", "Late"]], "kind"), result("rating", 4, "stars"), span]
    (row,) = rows_of("a.json", export([{"result": results}]))
    assert row == {"id": 1, "text": "Ticket 1 is here.", "kind": "Post > Late", "stars": 4}
    assert "left out the annotations 'who'" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_the_rows_of_a_flat_export_are_joined_by_task(table_of, ending):
    both = {"choices": ["late", "wet"]}
    rows = [flat(1, "late"), flat(2, both), flat(3, "late"), flat(4, None), flat(3, "lost"), flat(1, "late")]
    table = table_of(f"a.{ending}", json.dumps(rows) if ending == "json" else as_csv(rows, sorted(rows[0])))
    assert table.columns == ["id", "text", "verdict"]
    assert [row["verdict"] for row in table.rows()] == [["late"], ["late", "wet"], None, None]
    assert learned(table) == [["late"], ["late", "wet"]]


def test_a_named_format_gives_the_rows_as_they_are(tmp_path):
    (tmp_path / "a.json").write_text(export([chose("late")]), encoding="utf-8")
    tunefork.convert(tmp_path / "a.json", tmp_path / "b.json", format="json")
    assert json.loads((tmp_path / "b.json").read_bytes()) == json.loads(export([chose("late")]))


def doccano(*labels, **more):
    return [{"id": n, "text": f"Ticket {n} is here.", "label": some} | more for n, some in enumerate(labels, 1)]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_one_label_a_text_stays_one_though_some_texts_have_none_yet(table_of):
    table = table_of("a.jsonl", as_lines(doccano(["late"], [], ["lost"], Comments=[])))
    assert [row["label"] for row in table.rows()] == ["late", None, "lost"]
    assert training_reader(table, None, None, None, None, None).sets is None


def test_doccano_joins_the_labels_of_a_csv_with_a_hash(rows_of):
    rows = doccano("Go#Rust", "C#", "C##Java", "issue #1", "", Comments="")
    labels = [row["label"] for row in rows_of("a.csv", as_csv(rows, rows[0]))]
    assert labels == [["Go", "Rust"], ["C#"], ["C#", "Java"], ["issue #1"], None]


def test_the_files_of_several_annotators_give_each_text_once(rows_of, capsys):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("admin.jsonl", as_lines(doccano([], [], [], [])))
        archive.writestr("abe.jsonl", as_lines(doccano(["late"], ["lost"], ["late"], [])))
        archive.writestr("bo.jsonl", as_lines(doccano(["late"], [], ["lost"], [])))
    assert [row["label"] for row in rows_of("a.zip", file.getvalue())] == ["late", "lost", None, None]
    assert "no 'label' for 1 task (id 3)" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rows",
    [doccano(["late"], []), doccano([[0, 6, "THING"]], Comments=[]), [{"data": {"a": 1}, "annotations": [{"b": 2}]}]],
)
def test_rows_that_only_resemble_an_export_stay_as_they_are(rows_of, rows):
    assert rows_of("a.jsonl", as_lines(rows)) == rows


def test_an_export_without_its_signs_can_be_named(rows_of):
    rows = rows_of("a.jsonl", as_lines(doccano(["late"], [])), format="doccano")
    assert [row["label"] for row in rows] == ["late", None]
    with pytest.raises(tunefork.TuneforkError, match="lacks the 'data' or the 'annotations'"):
        rows_of("a.jsonl", as_lines(doccano(["late"])), format="label-studio")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_converted_export_teaches_what_the_export_does(tmp_path, ending, capsys):
    (tmp_path / "a.json").write_text(export([chose("late", "wet")], [], [chose("lost")]), encoding="utf-8")
    assert tunefork.convert(tmp_path / "a.json", tmp_path / f"b.{ending}").rows == 2
    assert "left out 1 row without an annotation" in capsys.readouterr().err
    reader = training_reader(open_table(tmp_path / f"b.{ending}"), None, None, None, "verdict", None)
    assert [members(example.label) for example in reader] == [["late", "wet"], ["lost"]]
    assert tunefork.convert(tmp_path / "a.json", tmp_path / "b.txt").rows == 3


def test_a_first_task_need_not_have_the_key_for_annotations(rows_of):
    tasks = [{"data": {"text": "One."}}, {"data": {"text": "Two."}, "annotations": [chose("late")]}]
    assert [row["verdict"] for row in rows_of("a.json", json.dumps(tasks))] == [None, "late"]


def test_the_file_of_doccanos_admin_is_known_outside_its_zip(rows_of):
    assert [row["label"] for row in rows_of("admin.jsonl", as_lines(doccano(["late"], [])))] == ["late", None]


@pytest.mark.parametrize("header, ids", [("ID,Text,Label", "12"), ("id,text,label", "11"), ("id,text,label", "ab")])
def test_a_sheet_with_a_column_of_comments_is_not_doccanos(rows_of, header, ids):
    rows = rows_of("a.csv", f"{header},Comments\n" + "".join(f"{id},It is late.,bug#{id},\n" for id in ids))
    assert [[*row.values()][2] for row in rows] == [f"bug#{id}" for id in ids]
