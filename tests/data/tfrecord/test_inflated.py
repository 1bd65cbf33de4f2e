"""With no schema, a compressed shard is inflated once, however often its rows are read."""

import errno
import tempfile

import pytest

import tunefork
from tunefork.data.reading import open_table
from tunefork.data.tfrecord import inflated

ROWS = [{"i": number, "ids": [number] * 40} for number in range(300)]


@pytest.fixture
def shards(tmp_path):
    tunefork.write_rows(tmp_path / "rows.tfrecord.gz", ROWS, shards=6)
    return tmp_path


@pytest.fixture
def readings(monkeypatch):
    paths, read = [], inflated.read_chunks
    monkeypatch.setattr(inflated, "read_chunks", lambda path: paths.append(path) or read(path))
    return paths


def test_each_shard_is_inflated_once_for_the_survey_and_two_passes(shards, readings):
    table = open_table(shards)
    assert list(table.rows()) == list(table.rows()) == ROWS
    assert sorted(readings) == sorted(shards.glob("*.gz"))


def test_shards_that_find_no_room_are_inflated_again(shards, readings, monkeypatch):
    monkeypatch.setattr(inflated, "MOST_BYTES", 20_000)
    assert list(open_table(shards).rows()) == ROWS
    assert 6 < len(readings) < 12


def test_a_full_disk_changes_no_row(shards, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert list(open_table(shards).rows()) == ROWS
