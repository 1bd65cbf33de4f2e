import pytest

from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table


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
