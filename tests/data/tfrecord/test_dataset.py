import gzip

import pytest
import torch
from torch.utils.data import DataLoader, Subset

from tests.data.tfrecord.reference import example, framed, save
from tunefork import RecordDataset, TuneforkError, write_rows
from tunefork.data.tfrecord import compression, records, shards

COUNT = 103
ROWS = [{"i": 3, "data": [0, 38, 79, 157]}, {"i": 4, "data": [5, 0]}]


@pytest.fixture(params=[bytes, gzip.compress], ids=["plain", "gzip"])
def folder(request, tmp_path, monkeypatch):
    """Uneven shards, one of them empty, read in blocks and windows small enough for there to be several."""
    monkeypatch.setattr(compression, "BLOCK_BYTES", 300)
    monkeypatch.setattr(records, "BLOCK_BYTES", 300)
    monkeypatch.setattr(shards, "WINDOW_BYTES", 1000)
    for shard, numbers in enumerate([range(60), [], [60], range(61, COUNT)]):
        data = framed(example(i=[i], data=[i] * (i % 4)) for i in numbers)
        (tmp_path / f"part-{shard}.tfrecord").write_bytes(request.param(data))
    return tmp_path


@pytest.fixture
def path(tmp_path):
    write_rows(tmp_path / "rows.tfrecord", ROWS)
    return tmp_path / "rows.tfrecord"


def numbers(items):
    return [number for item in items for number in item["i"].reshape(-1).tolist()]


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return value.tolist() if torch.is_tensor(value) else list(map(plain, value)) if isinstance(value, list) else value


def test_single_records_are_tensors_of_their_own_length(path):
    rows = list(RecordDataset(path))
    assert plain(rows) == ROWS and rows[0]["data"].dtype == torch.int64


def test_a_batch_is_padded_and_has_its_lengths(path):
    (batch,) = DataLoader(RecordDataset(path, batch_size=8, pad=-1), batch_size=None)
    assert plain(batch) == {"i": [3, 4], "data": [[0, 38, 79, 157], [5, 0, -1, -1]], "data_length": [4, 2]}


def test_a_batch_may_be_ragged(path):
    assert plain(list(RecordDataset(path, batch_size=8, pad=None))) == [
        {"i": [3, 4], "data": [[0, 38, 79, 157], [5, 0]]}
    ]


def test_fixed_shapes_and_text_go_through_the_default_collation(tmp_path):
    path = save(tmp_path / "a", [example(x=[1.0, 2.0, 3.0, 4.0], t=[b"a"]), example(t=[b"b"])])
    dataset = RecordDataset(path, {"x": {"type": "float32[2,2]", "default": 0}, "t": "text"})
    (batch,) = DataLoader(dataset, batch_size=2)
    assert plain(batch) == {"x": [[[1, 2], [3, 4]], [[0, 0], [0, 0]]], "t": ["a", "b"]}


def test_feature_lists_are_padded_in_both_dimensions(tmp_path):
    path = save(tmp_path / "a", [example(steps={"s": [[1, 2], None, [3]]}), example(), example(steps={"s": [[4]]})])
    assert plain(next(iter(RecordDataset(path, batch_size=3)))) == {
        "s": [[[1, 2], [0, 0], [3, 0]], [[0, 0]] * 3, [[4, 0], [0, 0], [0, 0]]],
        "s_length": [3, 0, 1],
        "s_step_length": [[2, 0, 1], [0, 0, 0], [1, 0, 0]],
    }
    assert plain(RecordDataset(path)[0]) == {"s": [[1, 2], [], [3]]}


def test_a_number_that_some_records_lack_is_not_made_up(tmp_path):
    path = save(tmp_path / "a", [example(x=[7]), example(x=None)])
    assert plain(list(RecordDataset(path, batch_size=2))) == [{"x": [[7], [0]], "x_length": [1, 0]}]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("processes", [1, 3])
def test_each_record_goes_to_exactly_one_process(folder, shuffle, batch_size, processes):
    seen = []
    for rank in range(processes):
        dataset = RecordDataset(folder, shuffle=shuffle, batch_size=batch_size, process=(rank, processes))
        items = list(dataset)
        assert len(items) == len(dataset)
        seen += numbers(items)
    assert sorted(seen) == list(range(COUNT))
    assert (seen != sorted(seen)) == shuffle


def test_drop_last_gives_every_process_the_same_whole_batches(folder):
    parts = [list(RecordDataset(folder, batch_size=17, drop_last=True, process=(rank, 3))) for rank in range(3)]
    assert [[len(batch["i"]) for batch in part] for part in parts] == [[17, 17]] * 3
    assert len({number for part in parts for number in numbers(part)}) == 102


def test_the_order_depends_on_seed_and_epoch_alone(folder):
    def order(seed, epoch):
        dataset = RecordDataset(folder, shuffle=True, seed=seed)
        dataset.set_epoch(epoch)
        rows = list(dataset)
        assert all(row["data"].tolist() == [row["i"]] * int(row["i"] % 4) for row in rows)
        return tuple(numbers(rows))

    assert order(1, 0) == order(1, 0)
    assert len({order(1, 0), order(1, 1), order(0, 1)}) == 3


def test_workers_of_torchrun_processes_share_the_records_out(folder, monkeypatch):
    seen = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        seen += numbers(DataLoader(RecordDataset(folder, shuffle=True, batch_size=5), batch_size=None, num_workers=2))
    assert sorted(seen) == list(range(COUNT))


def test_a_spawned_worker_that_persists_follows_set_epoch(tmp_path):
    dataset = RecordDataset(save(tmp_path / "a", [example(i=[i]) for i in range(20)]), shuffle=True)
    loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    first = numbers(loader)
    dataset.set_epoch(1)
    assert first != numbers(loader) == numbers(dataset)


def test_plain_files_allow_random_access(tmp_path):
    paths = [save(tmp_path / str(start), [example(i=[start + i]) for i in range(5)]) for start in (0, 5)]
    dataset = RecordDataset(paths)
    assert (dataset.records, dataset[7]["i"], dataset[-1]["i"]) == (10, 7, 9)
    assert numbers(DataLoader(Subset(dataset, [9, 0, 4, 4, 5]), batch_size=4)) == [9, 0, 4, 4, 5]
    with pytest.raises(IndexError):
        dataset[10]


def test_a_compressed_file_refuses_random_access(tmp_path):
    write_rows(tmp_path / "a.tfrecord.gz", ROWS)
    with pytest.raises(TuneforkError, match="compressed"):
        RecordDataset(tmp_path / "a.tfrecord.gz")[0]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_damaged_records_are_refused_at_once_or_left_out_of_every_share(tmp_path, compress):
    good = [example(i=[i]) for i in range(6)]
    (tmp_path / "a").write_bytes(compress(framed(good[:2]) + b"junk" + framed([b"\xff", *good[2:]])))
    with pytest.raises(TuneforkError, match="record 3"):
        RecordDataset(tmp_path / "a")
    shares = [numbers(RecordDataset(tmp_path / "a", skip_damaged=True, process=(rank, 2))) for rank in (0, 1)]
    assert shares == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("change", [lambda data: data[:-5], lambda data: data[:-5] + b"?" + data[-4:]])
def test_a_file_that_changes_under_the_dataset_is_noticed(path, change):
    dataset = RecordDataset(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(TuneforkError, match="has changed"):
        list(dataset)


def test_raw_records_are_bytes(tmp_path):
    path = save(tmp_path / "a", [b"\xff", b""])
    assert list(RecordDataset(path, raw=True, batch_size=2)) == [{"record": [b"\xff", b""]}]


def test_lengths_never_replace_a_feature(tmp_path):
    with pytest.raises(TuneforkError, match="would replace the feature 'x_length'"):
        RecordDataset(save(tmp_path / "a", [example(x=[1, 2], x_length=[9])]), batch_size=1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2, "pad": 0.5}, "pad is 0.5"),
        ({"batch_size": 2, "pad": 2**63}, "pad is"),
        ({"process": (2, 2)}, r"process is \(2, 2\)"),
        ({"shuffle": True, "seed": -1}, "seed is -1"),
        ({"raw": True, "schema": {"i": "int64"}}, "both a schema and raw"),
        ({"schema": {"i": {"type": "int64", "default": None}}}, "cannot hold None"),
    ],
)
def test_wrong_options_are_refused(path, options, complaint):
    with pytest.raises(TuneforkError, match=complaint):
        RecordDataset(path, **options)
