"""Records that all have the same features take a shorter way, which records that only look alike must not take."""

import pytest

import tunefork


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def example(names):
    """Each feature holds its place in the record."""
    features = (field(1, name.encode()) + field(2, field(3, field(1, bytes([n])))) for n, name in enumerate(names))
    return field(1, b"".join(field(1, feature) for feature in features))


@pytest.mark.parametrize(
    "records", [["a b", "a b"], ["a b", "b a"], ["a bc", "ab c"], ["a b a", "b"], ["a", "b a b"], ["a a", "a a"]]
)
def test_each_value_goes_to_its_own_record_and_feature(tmp_path, records):
    tunefork.write_rows(tmp_path / "rows.tfrecord", [example(names.split()) for names in records], raw=True)
    rows = [row for batch in tunefork.read_batches(tmp_path / "rows.tfrecord") for row in batch.to_pylist()]
    found = [{name: value for name, value in row.items() if value is not None} for row in rows]
    assert found == [{name: place for place, name in enumerate(names.split())} for names in records]
