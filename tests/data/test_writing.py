import gzip
import io
import json
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from tunefork import TuneforkError, convert, write_rows
from tunefork.data.reading import open_table
from tunefork.data.writing import check_output, open_writer

TABLES = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "tfrecord"]
ROWS = [{"text": f"row {number}", "label": "x"} for number in range(10)]
awkward = st.text(st.sampled_from("a1好é🎨 \t\r\n,;|\"'\\=+-@#`<&"), min_size=1, max_size=8).filter(str.strip)


def read(path):
    return list(open_table(path).rows())


@pytest.mark.parametrize("ending", [*TABLES, "csv.gz"])
@given(cells=st.lists(st.tuples(awkward, awkward), min_size=1, max_size=5), width=st.integers(1, 2))
def test_any_text_comes_back_unchanged(tmp_path_factory, ending, cells, width):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{ending}"
    rows = [dict(zip(["text", "label"][:width], row, strict=False)) for row in cells]
    assert write_rows(path, rows) == len(rows)
    assert read(path) == rows


@pytest.mark.parametrize("ending", TABLES)
def test_columns_that_are_empty_or_absent_at_first_are_kept(tmp_path, ending):
    rows = [{"text": "early", "label": None}] * 1500 + [{"text": "late", "label": "x", "source": "y"}]
    write_rows(tmp_path / f"a.{ending}", iter(rows))
    written = read(tmp_path / f"a.{ending}")
    assert (len(written), written[-1]) == (1501, rows[-1])


def test_parquet_takes_the_type_that_holds_every_row(tmp_path, capsys):
    early = {"number": 1, "ids": [], "nested": {"a": 1}, "mixed": 1, "flag": True}
    late = {"number": 0.5, "ids": np.array([3]), "nested": {"b": "x"}, "mixed": "n/a", "flag": 0.5}
    write_rows(tmp_path / "a.parquet", [early] * 1500 + [late])
    assert pq.read_table(tmp_path / "a.parquet").to_pylist()[-2:] == [
        {"number": 1.0, "ids": [], "nested": {"a": 1, "b": None}, "mixed": "1", "flag": "true"},
        {"number": 0.5, "ids": [3], "nested": {"a": None, "b": "x"}, "mixed": "n/a", "flag": "0.5"},
    ]
    assert "wrote 'mixed', 'flag' as text" in capsys.readouterr().err


def test_a_table_holds_lists_and_nested_values_as_json(tmp_path):
    write_rows(tmp_path / "a.csv", [{"ids": [5], "nested": {"a": ["好"]}, "blob": b"\xff", "id": np.int64(2)}])
    assert read(tmp_path / "a.csv") == [{"ids": "[5]", "nested": '{"a": ["好"]}', "blob": "base64:/w==", "id": "2"}]


def test_a_generator_may_fill_one_dict_again_and_again(tmp_path):
    def rows():
        row = {}
        for row["id"] in range(3):
            yield row

    write_rows(tmp_path / "a.jsonl", rows())
    assert read(tmp_path / "a.jsonl") == [{"id": 0}, {"id": 1}, {"id": 2}]


@pytest.mark.parametrize("ending", [*TABLES, "txt"])
def test_no_rows_give_a_valid_file_that_has_none(tmp_path, ending):
    assert write_rows(tmp_path / f"a.{ending}", []) == 0
    with pytest.raises(TuneforkError, match=r"is empty|has no rows"):
        open_table(tmp_path / f"a.{ending}")


def test_gzip_follows_the_ending(tmp_path):
    write_rows(tmp_path / "a.JSONL.gz", ROWS[:1])
    assert json.loads(gzip.decompress((tmp_path / "a.JSONL.gz").read_bytes())) == ROWS[0]


@pytest.mark.parametrize("ending", ["csv.gz", "parquet", "tfrecord"])
@pytest.mark.parametrize("rows", [ROWS, pa.Table.from_pylist(ROWS).to_batches(3)], ids=["dicts", "batches"])
def test_shards_are_even_and_keep_the_order(tmp_path, ending, rows):
    write_rows(tmp_path / f"a.{ending}", rows, shards=3)
    assert [len(read(tmp_path / f"a-0000{index}-of-00003.{ending}")) for index in range(3)] == [4, 3, 3]
    assert read(tmp_path) == ROWS


@pytest.mark.parametrize("name, shards", [("a.jsonl", 2), ("a.jsonl.gz", 3)])
def test_shards_are_not_written_beside_another_set_of_the_same_name(tmp_path, name, shards):
    for _ in range(2):  # the same set is replaced
        write_rows(tmp_path / "a.jsonl", ROWS, shards=3)
    rows = iter(ROWS)
    with pytest.raises(TuneforkError, match=r"another set of shards of a\.jsonl: 'a-00000-of-00003\.jsonl'"):
        write_rows(tmp_path / name, rows, shards=shards)
    assert (read(tmp_path), list(rows)) == (ROWS, ROWS)
    assert write_rows(tmp_path / "b.jsonl", ROWS, shards=shards) == len(ROWS)


@pytest.mark.parametrize("format", [None, "csv"])
def test_a_workbook_is_replaced_only_if_it_has_one_sheet(tmp_path, format):
    path = tmp_path / "book.xlsx"
    write_rows(path, ROWS[:1])
    assert write_rows(path, ROWS, format=format) == len(ROWS)
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("May").write(0, 0, "kept")
        book.add_worksheet("June").hide()
    before = path.read_bytes()
    with pytest.raises(TuneforkError, match="has the sheets 'May', 'June'"):
        write_rows(path, ROWS, format=format)
    assert path.read_bytes() == before


@pytest.mark.parametrize("through_a_pipe, limit", [(False, None), (False, 2), (True, 2)])
def test_the_file_behind_standard_input_is_not_overwritten(tmp_path, monkeypatch, through_a_pipe, limit):
    path = tmp_path / "rows.csv"
    write_rows(path, ROWS)
    with io.BytesIO(path.read_bytes()) if through_a_pipe else path.open("rb") as stream:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream, encoding="utf-8"))
        with pytest.raises(TuneforkError, match="also the input"):
            convert("-", path, limit=limit)
    assert read(path) == ROWS


def test_a_pipe_can_be_converted_twice_to_a_file_of_the_same_bytes(tmp_path, monkeypatch):
    for _ in range(2):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"text": "a"}\n'), encoding="utf-8"))
        convert("-", tmp_path / "rows.jsonl")
        assert (tmp_path / "rows.jsonl").read_bytes() == b'{"text": "a"}\n'


@pytest.mark.parametrize("ending", TABLES)
@pytest.mark.parametrize("schema", [None, pa.Table.from_pylist(ROWS).schema], ids=["found", "given"])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, ending, schema):
    path = tmp_path / f"a.{ending}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_writer(path, schema=schema) as writer:
        writer.write(ROWS)
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    "name, said",
    [
        ("in.csv", "also the input"),
        ("link.csv", "also the input"),
        ("in.csv/out.csv", "is a file"),
        ("out.docx", "names no format"),
        ("out.npy", "only read"),
        ("out.xls", r"End the name with \.xlsx"),
        ("out.csv.xz", r"End the name with \.csv"),
        ("out.parquet.gz", r"End the name with \.parquet"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_early(tmp_path, name, said):
    (tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").hardlink_to(tmp_path / "in.csv")
    with pytest.raises(TuneforkError, match=said):
        check_output(tmp_path / name, inputs=[tmp_path / "in.csv"])


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "txt"])
def test_converting_four_times_the_rows_holds_no_more_of_them(tmp_path, ending):
    peaks = []
    for count in (3_000, 3_000, 12_000):  # the first run pays for imports
        write_rows(tmp_path / f"in.{ending}", ({"text": f"row {number} " + "word " * 60} for number in range(count)))
        tracemalloc.start()
        convert(tmp_path / f"in.{ending}", tmp_path / f"out.{ending}", shards=2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("make", [list, np.array])
def test_a_generator_may_fill_one_list_or_array_again_and_again(tmp_path, make):
    def rows():
        ids = make([0, 9])
        for ids[0] in range(3):
            yield {"ids": ids}

    write_rows(tmp_path / "a.tfrecord", rows())
    assert read(tmp_path / "a.tfrecord") == [{"ids": [number, 9]} for number in range(3)]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv.gz", "rows.xlsx"])
def test_before_rename_sees_the_complete_file_and_can_stop_it(tmp_path, name):
    out, seen = tmp_path / name, []
    with open_writer(out, before_rename=lambda partial: seen.append((partial.read_bytes(), out.exists()))) as writer:
        writer.write([{"text": "first"}])
    assert seen == [(out.read_bytes(), False)]

    def refuse(partial):
        raise TuneforkError("refused")

    with pytest.raises(TuneforkError, match="refused"), open_writer(out, before_rename=refuse) as writer:
        writer.write([{"text": "second"}])
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [seen[0][0]]


@pytest.mark.parametrize("shards", [0, 100_000, 2.5, "2"])
def test_write_rows_refuses_a_count_of_shards_that_convert_would(tmp_path, shards):
    with pytest.raises(TuneforkError, match="a whole number from 1 to 99,999"):
        write_rows(tmp_path / "a.csv", ["One.", "Two."], shards=shards)
