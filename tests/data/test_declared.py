import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tunefork
from tunefork.data.examples import ExampleReader, digest
from tunefork.data.reading import open_table

TEXTS = ["It rains.", "Buy now!", "Who knows?"]


def features(names):
    return {
        "features": {"text": {"dtype": "string", "_type": "Value"}, "label": {"names": names, "_type": "ClassLabel"}}
    }


def declaring(names=("Weather", "Ads"), numbers=(0, 1, -1), texts=TEXTS):
    metadata = {"huggingface": json.dumps({"info": features(names)})}
    return pa.table({"text": texts, "label": list(numbers)}, metadata=metadata)


def labels_in(source):
    table = open_table(source)
    return [example.label for example in ExampleReader(table, "text", "label").every_row()]


def save_arrow(path, table):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def test_names_are_read_from_parquet_arrow_and_memory(tmp_path):
    pq.write_table(declaring(), tmp_path / "a.parquet")
    save_arrow(tmp_path / "a.arrow", declaring())
    for source in (tmp_path / "a.parquet", tmp_path / "a.arrow", declaring()):
        assert labels_in(source) == ["weather", "ads", ""]
    assert next(tunefork.read_batches(tmp_path / "a.parquet"))["label"].to_pylist() == [0, 1, -1]


def test_names_are_read_from_the_info_of_save_to_disk(tmp_path):
    save_arrow(tmp_path / "data-00000-of-00001.arrow", declaring().replace_schema_metadata())
    (tmp_path / "dataset_info.json").write_text(json.dumps(features(["Weather", "Ads"])), encoding="utf-8")
    assert labels_in(tmp_path) == ["weather", "ads", ""]


def test_shards_may_number_their_names_differently(tmp_path):
    pq.write_table(declaring(), tmp_path / "a.parquet")
    pq.write_table(declaring(["Ads", "Weather"], [1, 0, -1]), tmp_path / "b.parquet")
    assert labels_in(tmp_path) == ["weather", "ads", ""] * 2


@pytest.mark.parametrize("metadata", [b"\xff", b"[]", b'{"info": {"features": null}}'])
def test_metadata_that_declares_nothing_leaves_the_numbers(metadata):
    assert labels_in(declaring().replace_schema_metadata({"huggingface": metadata})) == ["0", "1", "-1"]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "xlsx", "tfrecord"])
@pytest.mark.parametrize("as_categories", [False, True])
def test_what_is_written_keeps_the_names_and_the_missing_labels(tmp_path, ending, as_categories):
    categories = pa.DictionaryArray.from_arrays(pa.array([0, 1, None], pa.int8()), ["Weather", "Ads"])
    table = pa.table({"text": TEXTS, "label": categories}) if as_categories else declaring()
    pq.write_table(table, tmp_path / "in.parquet")
    tunefork.convert(tmp_path / "in.parquet", tmp_path / f"converted.{ending}")
    tunefork.write_rows(tmp_path / f"written.{ending}", table)
    for name in ("converted", "written"):
        assert labels_in(tmp_path / f"{name}.{ending}") == ["weather", "ads", ""]


def test_peek_shows_the_names_and_counts_the_rows_without_one():
    peeked = tunefork.peek(declaring())
    assert [row["label"] for row in peeked.first_rows] == ["Weather", "Ads", None] and peeked.missing["label"] == 1


@pytest.mark.parametrize(
    ("table", "stored", "resumes"),
    [
        (declaring(numbers=[0, 1, 0]), ["0", "1", "0"], True),
        (pa.table({"text": TEXTS, "label": ["2.50", "❤️", "Maße"]}), ["2.5", "❤️", "masse"], True),
        (pa.table({"text": TEXTS, "label": ["2.50", "2.5", "a"]}), ["2.5", "2.5", "a"], False),
    ],
)
def test_the_digest_of_a_stored_run_holds_unless_its_labels_were_merged(table, stored, resumes):
    rows = ([row["text"], label, row] for row, label in zip(table.to_pylist(), stored, strict=True))
    expected = hashlib.sha256("".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()).hexdigest()[:16]
    assert (digest(ExampleReader(open_table(table), "text", "label")) == expected) == resumes


def test_token_ids_in_parquet_keep_the_numbers_and_their_names(tmp_path, classifier_folder):
    tunefork.convert(declaring(), tmp_path / "ids.parquet", tokenizer=classifier_folder)
    assert pq.read_table(tmp_path / "ids.parquet")["label"].to_pylist() == [0, 1, -1]
    assert open_table(tmp_path / "ids.parquet").declared == {"label": ["Weather", "Ads"]}
