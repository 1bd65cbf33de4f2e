"""Binary files that are small on disk and huge in memory, and rows that Parquet could not give back."""

import gzip
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.capped import capped
from tunefork import TuneforkError, write_rows
from tunefork.data.formats import arrow_sizes, unpacking
from tunefork.data.limits import DEEPEST_NESTING
from tunefork.data.reading import open_table
from tunefork.data.tfrecord.compression import _checksum

HUGE = 210_000_000  # a few copies of it would be over the cap


def parquet(path, texts):
    pq.write_table(pa.table({"text": texts}), path, compression="zstd")


def feather(path, texts, codec="zstd"):
    table = pa.table({"text": texts})
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table)


def packed_pickle(path, texts):
    with gzip.open(path, "wb", 6) as file:
        pickle.dump(texts, file)


SAVERS = {
    "a.parquet": parquet,
    "zstd.arrow": feather,
    "lz4.arrow": lambda path, texts: feather(path, texts, "lz4"),
    "a.pkl.gz": packed_pickle,
    "a.npz": lambda path, texts: np.savez_compressed(path, text=np.array([max(texts, key=len).encode()])),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_huge_cell_in_a_small_file_is_refused_in_little_memory(tmp_path, name):
    SAVERS[name](tmp_path / name, [*(f"Row {number}" for number in range(3000)), "a" * HUGE])
    code, said = capped("peek", tmp_path / name)
    assert code == 2 and "more than the limit of 120,000,000" in said


def test_padded_token_ids_are_read_though_they_pack_well(tmp_path, low_limit):
    ids = np.zeros((200, 1024), np.int64)
    ids[:, :12] = np.random.default_rng(0).integers(1, 30_000, (200, 12))
    np.savez_compressed(tmp_path / "a.npz", input_ids=ids, attention_mask=np.sign(ids))
    assert [row["input_ids"] for row in open_table(tmp_path / "a.npz").rows()] == ids.tolist()


def test_a_huge_record_is_refused_by_its_header(tmp_path):
    length = (2 * 10**9).to_bytes(8, "little")
    (tmp_path / "a.tfrecord.gz").write_bytes(
        gzip.compress(length + _checksum(length)) + gzip.compress(bytes(10**7)) * 201
    )
    code, said = capped("peek", tmp_path / "a.tfrecord.gz")
    assert code == 2 and "2,000,000,000 bytes is over the limit" in said


@pytest.fixture
def low_limit(monkeypatch):
    for module in (arrow_sizes, unpacking):
        monkeypatch.setattr(module, "LONGEST_ROW", 200_000)


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_beyond_the_limit_is_read_if_it_is_about_as_large_on_disk(tmp_path, low_limit, name):
    text = random.Random(0).randbytes(200_000).hex()
    SAVERS[name](tmp_path / name, [text])
    assert [len(row["text"]) for row in open_table(tmp_path / name).rows()] == [len(text)]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_each_page_of_parquet_is_judged_alone(tmp_path, low_limit, version):
    texts = [f"{number} {'alike ' * 200}" for number in range(2000)]
    pages = {"data_page_size": 50_000, "write_batch_size": 50, "data_page_version": version, "use_dictionary": False}
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", compression="zstd", **pages)
    assert [row["text"] for row in open_table(tmp_path / "a.parquet").rows()] == texts
    pq.write_table(pa.table({"text": [*texts, "a" * 10**6]}), tmp_path / "a.parquet", compression="zstd", **pages)
    with pytest.raises(TuneforkError, match=r"the column 'text' of .* unpacks"):
        open_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("cell", ["a" * 10**6, [0] * 10**5], ids=["text", "list"])
def test_a_cell_that_would_be_refused_is_not_written_to_parquet(tmp_path, low_limit, cell):
    with pytest.raises(TuneforkError, match="more than the limit"):
        write_rows(tmp_path / "a.parquet", [{"x": cell}])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrap", [lambda cell: [cell], lambda cell: {"k": cell}], ids=["lists", "objects"])
@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_the_deepest_row_comes_back_and_a_deeper_one_is_not_written(tmp_path, wrap, ending):
    cell = 1
    for _ in range(DEEPEST_NESTING - 1):
        cell = wrap(cell)
    write_rows(tmp_path / f"a.{ending}", [{"x": cell}])
    assert open_table(tmp_path / f"a.{ending}").head == [{"x": cell}]
    for rows in ([{"x": wrap(cell)}], pa.table({"x": [wrap(cell)]})):
        with pytest.raises(TuneforkError, match=f"more than {DEEPEST_NESTING} deep"):
            write_rows(tmp_path / f"b.{ending}", rows)
    assert not (tmp_path / f"b.{ending}").exists()


def test_a_list_that_holds_itself_is_refused(tmp_path):
    endless = []
    endless.append(endless)
    with pytest.raises(TuneforkError, match="nested more than"):
        write_rows(tmp_path / "a.parquet", [{"x": endless}])


def repeated(text, times):
    return pa.DictionaryArray.from_arrays(np.zeros(times, np.int32), [text])


@pytest.mark.parametrize("in_one_row", [False, True])
def test_a_huge_text_that_parquet_stores_once_for_many_rows_is_refused_in_little_memory(tmp_path, in_one_row):
    texts = repeated("a" * 900_000, 5000)
    table = pa.table({"text": pa.ListArray.from_arrays([0, 5000], texts) if in_one_row else texts})
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd", store_schema=False)
    code, said = capped("peek", tmp_path / "a.parquet")
    assert code == 2 and "the column 'text" in said and "more than the limit" in said


def test_a_long_document_that_many_rows_share_is_read_in_little_memory(tmp_path):
    table = pa.table({"context": repeated("a word " * 25_000, 4200), "label": [0, 1] * 2100})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    code, said = capped("peek", tmp_path / "a.parquet")
    assert code == 0 and "4,200 rows" in said


def test_padded_ids_beside_a_column_of_text_may_pack_as_well_as_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "LONGEST_ROW", 1000)
    ids = np.zeros((1000, 512), np.int64)
    ids[:, :8] = np.random.default_rng(0).integers(1, 30_000, (1000, 8))
    table = pa.table({"input_ids": list(ids), "label": ["good", "bad"] * 500})
    with pa.ipc.new_file(
        tmp_path / "a.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table)
    assert ids.nbytes > 100 * (tmp_path / "a.arrow").stat().st_size
    assert sum(map(len, open_table(tmp_path / "a.arrow").chunks())) == 1000
