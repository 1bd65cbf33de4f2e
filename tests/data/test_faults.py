"""A full disk, Ctrl-C or a kill while rows are written."""

import errno
import gc
import io
import os
import random
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from tunefork import TuneforkError, classify, convert, read_batches, write_rows
from tunefork.data.formats.arrays import npy_writer
from tunefork.runtime.full_disk import scratch_folder

pytestmark = pytest.mark.filterwarnings("error")  # such as one of a file that was left open

ENDINGS = ["csv", "tsv.gz", "jsonl", "json", "txt", "parquet", "xlsx", "tfrecord", "tfrecord.gz", "tfrecord.zlib"]
ROWS = [{"text": random.Random(number).randbytes(40).hex()} for number in range(1100)]


class Disk:
    """Files that are opened for writing share `room` bytes."""

    def __init__(self, monkeypatch, room, error=None):
        self.room, self.error = room, error or OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        disk, plain = self, Path.open

        class File(io.FileIO):
            def write(self, content):
                disk.room -= memoryview(content).nbytes
                if disk.room < 0:
                    raise disk.error
                return super().write(content)

        def opened(path, mode="r", *args, **kwargs):
            return io.BufferedWriter(File(path, "w")) if mode == "wb" else plain(path, mode, *args, **kwargs)

        monkeypatch.setattr(Path, "open", opened)


def contents(folder):
    gc.collect(1)
    ours = {thread.name for thread in threading.enumerate() if thread.name.startswith("tunefork")}
    assert ours <= {"tunefork-event-loop"}  # which stays once any test has awaited something
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("shards", [None, 3])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_disk_that_fills_at_the_first_a_middle_or_the_last_byte_leaves_the_old_files(
    ending, shards, tmp_path, monkeypatch
):
    path = tmp_path / f"rows.{ending}"
    write_rows(path, ROWS[::-1], shards=shards)
    old = contents(tmp_path)
    size = sum(map(len, old.values()))
    for room in (0, size // 2, size * 0.98):
        Disk(monkeypatch, room)
        with pytest.raises(TuneforkError, match="the disk is full") as caught:
            write_rows(path, ROWS, shards=shards)
        assert str(tmp_path / "rows") in caught.value.problem
        del caught
        assert contents(tmp_path) == old


def test_a_full_disk_under_the_rows_that_wait_names_the_output(tmp_path, monkeypatch):
    Disk(monkeypatch, 100)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: (tmp_path / "spool").open("wb"))
    with pytest.raises(TuneforkError, match=r"rows\.csv: the disk is full"):
        write_rows(tmp_path / "out" / "rows.csv", ROWS)
    assert not contents(tmp_path / "out")


def test_only_a_command_that_can_resume_advises_it(tmp_path, monkeypatch, classifier_folder):
    rows, out = ["the film was good"], tmp_path / "out.csv"
    Disk(monkeypatch, 0)
    with pytest.raises(TuneforkError, match=r"(?s)out\.csv: the disk is full.*run the command again\.$"):
        convert(rows, out)
    with pytest.raises(TuneforkError, match=r"(?s)out\.csv: the disk is full.*again with --resume"):
        classify(rows, model=classifier_folder, out=out)


def test_a_full_temporary_folder_is_not_blamed_on_the_workbook(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("xlsxwriter.worksheet.Worksheet.write_string", full)  # which writes to a temporary file
    with pytest.raises(TuneforkError, match="TMPDIR") as caught:
        write_rows(tmp_path / "out" / "rows.xlsx", ROWS)
    assert caught.value.problem == f"cannot write in the temporary folder {tmp_path}: the disk is full"


def test_a_file_in_a_scratch_folder_is_not_named_since_it_is_gone(monkeypatch):
    Disk(monkeypatch, 0)
    with pytest.raises(TuneforkError, match="the temporary folder"), scratch_folder() as folder:
        write_rows(folder / "rows.jsonl", ROWS)


def test_a_full_disk_leaves_no_matrix(tmp_path, monkeypatch):
    Disk(monkeypatch, 1000)
    with pytest.raises(TuneforkError, match=r"m\.npy: the disk is full"), npy_writer(tmp_path / "m.npy", 8) as append:
        append(np.ones((100, 8)))
    assert not contents(tmp_path)


@pytest.mark.parametrize("ending", ENDINGS)
def test_ctrl_c_in_the_middle_of_a_file_stays_ctrl_c_and_leaves_nothing(ending, tmp_path, monkeypatch):
    Disk(monkeypatch, 20_000, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_rows(tmp_path / f"rows.{ending}", ROWS)
    assert not contents(tmp_path)


def test_shards_are_never_a_whole_set_of_old_and_new_ones(tmp_path, monkeypatch):
    path, moved, replace = tmp_path / "rows.tfrecord", [], Path.replace

    def watched(partial, final):
        """Check what a kill at this moment would leave."""
        with pytest.raises(TuneforkError, match=r"incomplete: 'rows-00000-of-00003\.tfrecord'"):
            read_batches(tmp_path)
        moved.append(final)
        return replace(partial, final)

    write_rows(path, ["old"] * 6, shards=3)
    monkeypatch.setattr(Path, "replace", watched)
    write_rows(path, ["new"] * 6, shards=3)
    assert len(moved) == len(contents(tmp_path)) == 3
