import bz2
import io
import lzma
import sys
from gzip import compress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tunefork import RecordDataset, TuneforkError, read_batches, write_rows
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table

ROWS = [{"text": "a fine film", "label": "good"}, {"text": "dull", "label": "bad"}]
CSV = b"text,label\na fine film,good\ndull,bad\n"
SHARED_ROWS = {
    "wikitext2/wiki.valid.raw": 3760,
    "wikitext2/wiki.test.raw": 4358,
    "wikitext2/wiki.train.head.txt": 2120,
    "blimp/data": 6700,
    "blimp/published/models_summary.jsonl": 80,
    "blimp/published/human_validation_summary.csv": 69,
    "blimp/published/blimp_scores_aggregated.csv": 16,
    "sst2/stsa.binary.train": 6920,
    "sst2/stsa.binary.dev": 872,
    "sst2/stsa.binary.test": 1821,
    "trec/TREC.train": 5452,
    "trec/TREC.test": 500,
    "ag_news/test.csv": 7600,
    "stsb/stsb-en-train.csv": 5749,
    **{f"stsb/stsb-{language}-dev.csv": 1500 for language in ("en", "fr", "zh")},
    **{f"stsb/stsb-{language}-test.csv": 1379 for language in ("en", "fr", "zh")},
    "zh_sentiment/ChnSentiCorp_htl_all.csv": 7766,
    "zh_sentiment/waimai_10k.csv": 11987,
    "cosqa/cosqa-dev.json": 604,
    "cosqa/cosqa-retrieval-dev-*.json": 500,
    "cloze_maxmin/clozeTest.json": 1264,
    "tfrecord/tfx_taxi": 15000,
}


def pipe_in(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), "ascii"))


@pytest.mark.parametrize("name", SHARED_ROWS)
def test_public_data_sets_have_their_published_row_counts(shared_data, name):
    table = open_table(shared_data / name)
    assert sum(map(len, table.batches())) + table.skipped == SHARED_ROWS[name]


@pytest.mark.parametrize("name", ["ag_news/test.csv", "stsb/stsb-zh-dev.csv", "zh_sentiment/waimai_10k.csv"])
def test_public_tables_are_known_without_their_names(shared_data, monkeypatch, name):
    pipe_in(monkeypatch, (shared_data / name).read_bytes())
    assert list(open_table("-").rows()) == list(open_table(shared_data / name).rows())


@pytest.mark.parametrize("ending", ["csv", "jsonl.gz", "json", "parquet", "xlsx", "tfrecord", "tfrecord.gz"])
def test_standard_input_is_known_by_content_and_can_be_read_twice(tmp_path, monkeypatch, ending):
    write_rows(tmp_path / f"a.{ending}", ROWS)
    pipe_in(monkeypatch, (tmp_path / f"a.{ending}").read_bytes())
    table = open_table("-")
    assert table.head == list(table.rows()) == list(table.rows()) == ROWS
    assert (table.name, table.paths) == ("standard input", [])


@pytest.mark.parametrize("pack", [compress, bz2.compress, lzma.compress])
def test_compressed_files_are_unpacked_and_refused_when_cut(rows_of, pack):
    assert rows_of("a.csv.gz", pack(CSV)) == ROWS
    with pytest.raises(TuneforkError, match="cut short"):
        rows_of("a.csv.gz", pack(CSV)[:-6])


def test_shards_are_read_in_the_order_of_their_numbers(tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"part{number}.csv").write_text(f"text,label\nrow {number},x\n")
    (tmp_path / "part3.csv").write_text("text,label\n")
    for name in ("part4.csv", "_SUCCESS", ".hidden", "README.md"):
        (tmp_path / name).write_text("" if name.endswith("csv") else "not data")
    for source in (tmp_path, tmp_path / "part*.csv"):
        assert [row["text"] for row in open_table(source).rows()] == ["row 1", "row 2", "row 10"]


def test_numbered_shards_are_read_without_the_files_that_describe_them(tmp_path, capsys):
    with pa.ipc.new_stream(str(tmp_path / "data-00000-of-00001.arrow"), pa.Table.from_pylist(ROWS).schema) as writer:
        writer.write(pa.Table.from_pylist(ROWS))
    (tmp_path / "state.json").write_text("{}")
    assert list(open_table(tmp_path).rows()) == ROWS
    assert "left out 'state.json'" in capsys.readouterr().err


def test_shards_that_differ_a_little_share_one_schema(tmp_path, capsys):
    pq.write_table(pa.table({"a": [1], "b": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [0.5], "c": [2]}), tmp_path / "2.parquet")
    rows = pa.Table.from_batches(read_batches(tmp_path)).to_pylist()
    assert rows == [{"a": 1.0, "b": None, "c": None}, {"a": 0.5, "b": "x", "c": 2}]
    assert "some files lack 'c'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name, content, said",
    [("b.csv", "review,label\nfine,x\n", "different columns"), ("b.jsonl", '{"text": "x"}', "different formats")],
)
def test_files_of_different_tables_are_refused(tmp_path, name, content, said):
    (tmp_path / "a.csv").write_bytes(CSV)
    (tmp_path / name).write_text(content)
    with pytest.raises(TuneforkError, match=said):
        open_table(tmp_path)


def test_brackets_in_a_real_name_are_not_a_glob(rows_of):
    assert rows_of("rows [1].csv", CSV) == ROWS


@pytest.mark.parametrize("name, said", [("trian.csv", "mean 'train.csv'"), ("*.tsv", "no file matches")])
def test_a_missing_file_is_refused(tmp_path, name, said):
    (tmp_path / "train.csv").write_bytes(CSV)
    with pytest.raises(TuneforkError, match=said):
        open_table(tmp_path / name)


@pytest.mark.parametrize("content", ["", "\n \n", "\ufeff", compress(b"")])
@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl", "a.json", "a"])
def test_an_empty_file_is_refused(table_of, name, content):
    with pytest.raises(TuneforkError, match=r"is empty|has no rows"):
        table_of(name, content)


def test_a_cut_parquet_file_is_refused(tmp_path, table_of):
    write_rows(tmp_path / "a.parquet", ROWS)
    with pytest.raises(TuneforkError, match="as Parquet"):
        table_of("b.parquet", (tmp_path / "a.parquet").read_bytes()[:-20])


def test_damaged_text_in_a_parquet_file_is_refused(tmp_path, rows_of):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet", compression="none", write_statistics=False)
    with pytest.raises(TuneforkError, match="as Parquet"):
        rows_of("b.parquet", (tmp_path / "a.parquet").read_bytes().replace(b"dull", b"d\xffll"))


def test_what_is_assumed_is_said_once(table_of, capsys):
    table = table_of("a.csv", "1,très bon\n0,nul\n".encode("cp1252"))
    assert table.head == list(table.rows()) == list(table.rows())
    assert len(capsys.readouterr().err.splitlines()) == 2


def test_an_option_that_does_not_apply_is_not_dropped_in_silence(table_of, capsys):
    table_of("a.csv", CSV, sheet="Data", separator=",")
    assert capsys.readouterr().err.endswith("a.csv: --sheet does not apply to the format csv.\n")


def test_damaged_records_are_counted_in_each_pass(tmp_path):
    write_rows(tmp_path / "a.tfrecord", ROWS)
    (tmp_path / "a.tfrecord").write_bytes((tmp_path / "a.tfrecord").read_bytes().replace(b"dull", b"dill"))
    table = open_table(tmp_path / "a.tfrecord", ReadOptions(skip_damaged=True))
    for _ in range(2):
        assert (list(table.rows()), table.damaged) == (ROWS[:1], 1)


def test_tfrecord_options_pass_through(tmp_path):
    write_rows(tmp_path / "raw.tfrecord", [b"\x00one", b""], raw=True)
    assert next(read_batches(tmp_path / "raw.tfrecord", raw=True))["record"].to_pylist() == [b"\x00one", b""]
    write_rows(tmp_path / "a.tfrecord", ROWS)
    assert next(read_batches(tmp_path / "a.tfrecord", schema={"label": "text"})).schema.names == ["label"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: iter(ROWS),
        lambda: {"text": ["a fine film", "dull"], "label": np.array(["good", "bad"])},
        lambda: pa.Table.from_pylist(ROWS),
        lambda: iter(pa.Table.from_pylist(ROWS).to_batches(1)),
    ],
)
def test_rows_in_memory_can_be_read_twice(make):
    table = open_table(make())
    assert list(table.rows()) == pa.Table.from_batches(table.batches()).to_pylist() == ROWS


def test_strings_are_text_and_a_matrix_is_ids():
    table = open_table(["one", " ", None, "two"])
    assert (list(table.rows()), table.skipped) == ([{"text": "one"}, {"text": "two"}], 2)
    assert open_table(np.array([[1, 2]])).head == [{"input_ids": [1, 2]}]


@pytest.mark.parametrize("source", [[], 7, [7], {"text": "one row"}, {"a": [1], "b": [1, 2]}])
def test_what_is_not_rows_is_refused(source):
    with pytest.raises(TuneforkError, match="the data"):
        open_table(source)


@pytest.mark.peer
def test_pandas_and_datasets_objects_are_read(tmp_path):
    import datasets
    import pandas as pd

    frame = pd.DataFrame(ROWS, index=[7, 3])
    assert list(open_table(frame).rows()) == list(open_table(frame.set_index("text")).rows()) == ROWS
    assert open_table(pd.Series(["one", None])).head == [{"text": "one"}]
    assert open_table(pd.DataFrame({0: ["a", 1, None]})).head == [{"0": "a"}, {"0": 1}, {"0": None}]
    dataset = datasets.Dataset.from_list(ROWS)
    assert list(open_table(dataset.select([1, 0])).rows()) == ROWS[::-1]
    assert list(open_table(dataset.to_iterable_dataset()).rows()) == ROWS
    dataset.save_to_disk(tmp_path)
    assert list(open_table(tmp_path).rows()) == ROWS
    with pytest.raises(TuneforkError, match="splits 'train'"):
        open_table(datasets.DatasetDict(train=dataset))


@pytest.mark.parametrize("ending, said", [("csv.gz", "unpack standard input:"), ("tfrecord", r"\(standard input, rec")])
def test_damage_on_standard_input_does_not_name_its_temporary_copy(tmp_path, monkeypatch, ending, said):
    write_rows(tmp_path / f"a.{ending}", ROWS)
    pipe_in(monkeypatch, (tmp_path / f"a.{ending}").read_bytes()[:-6])
    with pytest.raises(TuneforkError, match=said):
        open_table("-")


def test_a_table_of_one_column_is_known_on_standard_input(tmp_path, monkeypatch):
    rows = [{"text": "fine, really"}, {"text": 'a "dull" one'}]
    write_rows(tmp_path / "a.csv", rows)
    pipe_in(monkeypatch, (tmp_path / "a.csv").read_bytes())
    assert list(open_table("-").rows()) == rows


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_shards_may_spell_their_columns_in_another_letter_case(tmp_path, ending):
    write_rows(tmp_path / f"1.{ending}", ROWS[:1])
    write_rows(tmp_path / f"2.{ending}", [{"Label": "bad", "TEXT": "dull"}])
    assert list(open_table(tmp_path).rows()) == pa.Table.from_batches(read_batches(tmp_path)).to_pylist() == ROWS


@pytest.mark.parametrize(
    "name, content", [("a.csv", "text\r\na\r\n"), ("a.txt", "a\r\n"), ("a.jsonl", '{"text": "a"}\r\n')]
)
def test_the_mark_that_copy_on_windows_appends_is_not_a_row(rows_of, name, content):
    assert rows_of(name, content + "\x1a") == [{"text": "a"}]


def test_delimited_text_that_was_exported_as_xls_is_read(rows_of):
    assert rows_of("a.xls", CSV.replace(b",", b"\t")) == ROWS


def save_shards(folder, *names):
    for name in names:
        write_rows(folder / f"{name}.tfrecord", [name])


@pytest.mark.parametrize("read", [read_batches, RecordDataset])
@pytest.mark.parametrize(
    "names, said",
    [
        (["a-0-of-1", "a-0-of-2", "a-1-of-2"], r"more than one set.*'a-0-of-1\.tfrecord'"),
        (["a-0-of-1-" + "0" * 16, "a-0-of-1-" + "f" * 16], "more than one set"),
        (["a-00-of-03", "a-02-of-03", "b-01-of-01"], r"incomplete: 'a-01-of-03\.tfrecord' cannot"),
        (["a-1-of-3", "a-3-of-3"], r"incomplete: 'a-2-of-3\.tfrecord' cannot"),
    ],
)
def test_a_mixed_or_incomplete_set_of_shards_is_refused(tmp_path, read, names, said):
    save_shards(tmp_path, *names)
    for source in (tmp_path, tmp_path / "*", tmp_path / "a-*.tfrecord"):
        with pytest.raises(TuneforkError, match=said):
            read(source)


def test_shards_that_are_picked_on_purpose_are_read(tmp_path):
    save_shards(tmp_path, "a", "a-0-of-4", "a-1-of-4", "a-2-of-4", "a-1-of-2", "a-2-of-2")
    for pattern, rows in {"a-1-of-4.tfrecord": 1, "a-[01]-of-4*": 2, "*-of-2.*": 2}.items():
        assert sum(map(len, read_batches(tmp_path / pattern))) == rows
    with pytest.raises(TuneforkError, match=r"'a-3-of-4\.tfrecord' cannot"):
        read_batches(tmp_path / "a-[23]-of-4*")
    with pytest.raises(TuneforkError, match=r"more than one set.*'a\.tfrecord'"):
        read_batches(tmp_path / "*[a2].tfrecord")
