import pytest

from tunefork import TuneforkError
from tunefork.runtime.atomic import atomic_file, atomic_files, write_text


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
