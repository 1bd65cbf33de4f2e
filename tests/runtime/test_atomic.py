import errno
import os
import pickle
import time
from pathlib import Path
from unittest import mock

import pytest

from tests.processes import start
from tunefork import TuneforkError
from tunefork.runtime import atomic
from tunefork.runtime.atomic import atomic_file, atomic_files, atomic_set, remove, remove_leftovers, write_text
from tunefork.runtime.full_disk import DiskFullError


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "rows.txt"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), atomic_files(tmp_path) as partial:
        (partial / "rows.txt").write_text("ne")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_folder_or_a_path_through_a_file_is_refused(tmp_path):
    write_text(tmp_path / "new" / "file", "")
    with pytest.raises(TuneforkError, match="it is a folder"):
        write_text(tmp_path / "new", "")
    with pytest.raises(TuneforkError, match="is a file, not a folder"):
        write_text(tmp_path / "new" / "file" / "inner", "")


def test_a_writer_that_makes_private_files_does_not_decide_who_may_read_them(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_file(tmp_path / "one") as partial:
        partial.chmod(0o600)
    with atomic_files(tmp_path) as partial:
        (partial / "other").touch(0o600)
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1


def write_until_killed(path):
    with atomic_file(path) as partial:
        partial.write_bytes(b"half")
        time.sleep(600)


def test_what_a_killed_writer_left_is_removed_and_what_a_live_one_writes_is_not(tmp_path):
    path = tmp_path / "rows.txt"
    writer = start(write_until_killed, path)
    while not list(tmp_path.iterdir()):
        assert writer.is_alive()
        time.sleep(0.01)
    for files in (2, 1):
        with atomic_file(path) as partial:
            partial.write_bytes(b"whole")
        assert len(list(tmp_path.iterdir())) == files
        writer.kill()
        writer.join()
    assert path.read_bytes() == b"whole"


@pytest.mark.parametrize("names", [("rows.csv.gz", "rows.csv"), ("long" * 20 + "1.csv", "long" * 20 + "2.csv")])
def test_a_writer_on_another_machine_keeps_its_partial_file_of_a_similar_name(names, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_is_alive", lambda *_: False)
    with atomic_file(tmp_path / names[0]) as theirs:
        theirs.write_bytes(b"whole")
        with atomic_file(tmp_path / names[1]):
            pass
    assert (tmp_path / names[0]).read_bytes() == b"whole"


def test_the_error_of_a_full_disk_can_leave_a_worker_process():
    error = DiskFullError(Path("rows.csv"), can_resume=True)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.errno) == (type(error), str(error), errno.ENOSPC)


def test_what_only_windows_refuses_is_refused_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "open.xlsx").touch()
    monkeypatch.setattr(atomic, "_OPEN_FILES_ARE_LOCKED", True)
    atomic.check_writable(tmp_path / "open.xlsx")
    with mock.patch.object(Path, "open", side_effect=PermissionError), pytest.raises(TuneforkError, match="is open in"):
        atomic.check_writable(tmp_path / "open.xlsx")
    with mock.patch.object(Path, "exists", return_value=False), pytest.raises(TuneforkError, match="no drive"):
        atomic.check_writable(Path("Z:/rows.csv"))


@pytest.fixture
def refuse(monkeypatch):
    """Make functions of `os` fail their first calls, as on Windows while a scanner holds the file."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)

    def patch(*names, times):
        for name in names:
            calls, real = iter(range(times)), getattr(os, name)

            def held(*args, calls=calls, real=real, **kwargs):
                if next(calls, None) is not None:
                    raise PermissionError(errno.EACCES, "Access is denied")
                return real(*args, **kwargs)

            monkeypatch.setattr(os, name, held)

    return patch


def write_new(folder, kind):
    if kind == "folder":
        with atomic_files(folder) as partial:
            for name in "ab":
                (partial / name).write_text("new")
    else:
        with atomic_set([folder / name for name in {"file": "a", "set": "ab"}[kind]]) as partials:
            for partial in partials:
                partial.write_text("new")


@pytest.mark.parametrize("kind", ["file", "set", "folder"])
def test_a_file_that_is_held_for_a_moment_is_still_replaced_and_deleted(tmp_path, refuse, kind):
    (tmp_path / "a").write_text("old")
    refuse("replace", "unlink", "rmdir", times=3)
    write_new(tmp_path, kind)
    assert {file.read_text() for file in tmp_path.iterdir()} == {"new"}
    refuse("unlink", times=3)
    remove(tmp_path / "a")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("refused", [["replace"], ["replace", "rename", "unlink"]])
@pytest.mark.parametrize("kind, files", [("file", 1), ("set", 2), ("folder", 2)])
def test_finished_files_that_cannot_take_their_names_are_kept_for_good(
    tmp_path, monkeypatch, refuse, refused, kind, files
):
    refuse(*refused, times=100)
    with pytest.raises(TuneforkError, match="open in another program") as caught:
        write_new(tmp_path, kind)
    monkeypatch.undo()
    monkeypatch.setattr(atomic, "_is_alive", lambda *_: False)
    remove_leftovers(tmp_path)
    kept = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert [file.read_text() for file in kept] == ["new"] * files
    assert all(str(file) in str(caught.value) or f"{file.parent}." in str(caught.value) for file in kept)


def test_tidying_removes_nothing_but_our_partial_files(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_is_alive", lambda *_: False)
    theirs = ["a.partial", ".a.partial", ".a.1-2-3.partial", "a.1-0123abcd-0.partial", ".a.1-0123abcd-0.partial.bak"]
    for name in [*theirs, ".a.1-0123abcd-0.partial"]:
        (tmp_path / name).touch()
    remove_leftovers(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {*theirs}
