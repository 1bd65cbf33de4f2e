import pytest

from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.runtime.spelling import flags_named


@pytest.fixture(autouse=True)
def command_line_wording():
    """These tests hold the reader's messages as the command line shows them. `test_spelling.py` has the library's."""
    with flags_named():
        yield


@pytest.fixture
def table_of(tmp_path):
    """Save text or bytes under a name, and open the file."""

    def save_and_open(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, ReadOptions(**options))

    return save_and_open


@pytest.fixture
def rows_of(table_of):
    return lambda *file, **options: list(table_of(*file, **options).rows())
