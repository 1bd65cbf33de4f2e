import datetime
import gzip
import zlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunefork
from tests.data.tfrecord.reference import parse, read, unframed, write
from tunefork import TuneforkError
from tunefork.data.tfrecord import frames

VALUES = {
    "int64": (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**22)),
    "float32": (pa.float32(), st.floats(width=32, allow_nan=False)),
    "text": (pa.string(), st.text(max_size=70)),
    "bytes": (pa.binary(), st.binary(max_size=200)),
}


@st.composite
def tables(draw):
    """A table with nulls, sliced so that its buffers have offsets, and the schema that describes it."""
    rows, columns, schema = draw(st.integers(2, 6)), {}, {}
    names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)  # Arrow ends a name at a NUL
    for name in draw(st.lists(names, min_size=1, max_size=4, unique=True)):
        spelled, depth = draw(st.sampled_from(list(VALUES))), draw(st.integers(0, 2))
        kind, values = VALUES[spelled]
        for _ in range(depth):
            kind, values = pa.list_(kind), st.none() | st.lists(values, max_size=4)
        columns[name] = pa.array(draw(st.lists(values | st.none(), min_size=rows, max_size=rows)), kind)
        schema[name] = {"type": spelled + "[]" * depth, "default": None}
    return pa.table(columns).slice(1), schema


def as_stored(value):
    if isinstance(value, list):
        return [as_stored(each) for each in value]
    return value.encode() if isinstance(value, str) else value


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("encode") / "rows.tfrecord"


@given(tables(), st.sampled_from([None, "gzip", "zlib"]))
def test_any_table_comes_back_as_it_was_written(path, described, compression):
    table, schema = described
    assert read(write(path, table, compression=compression), schema=schema).equals(table)


@given(tables())
def test_protobuf_finds_the_values_that_were_written(path, described):
    table, schema = described
    for payload, row in zip(unframed(write(path, table).read_bytes()), table.to_pylist(), strict=True):
        features, feature_lists = parse(payload)
        for name, value in row.items():
            depth = schema[name]["type"].count("[]")
            found = (feature_lists if depth == 2 else features).get(name.encode())
            assert found == as_stored([value] if depth == 0 and value is not None else value)


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=9))
def test_raw_records_are_framed_as_they_are(path, payloads):
    assert unframed(write(path, {"record": payloads}, raw=True).read_bytes()) == payloads


def test_values_and_lengths_at_each_size_of_varint_are_written_correctly(path):
    edges = [2**bits + change for bits in range(7, 63, 7) for change in (-1, 0)]
    sizes = [size + change for size in (2**7, 2**14, 2**21) for change in range(-20, 1, 1 if size < 2**21 else 4)]
    table = {"n": [edges] * len(sizes), "b": [b"\xff" * size for size in sizes]}
    found = [parse(payload)[0] for payload in unframed(write(path, table).read_bytes())]
    assert found == [{b"n": edges, b"b": [b"\xff" * size]} for size in sizes]


@pytest.mark.parametrize(("compression", "decompress"), [("gzip", gzip.decompress), ("zlib", zlib.decompress)])
def test_compressed_output_is_the_plain_output_compressed(path, compression, decompress):
    plain = write(path, {"i": [1, 2]}, {"i": [3]}).read_bytes()
    assert decompress(write(path, {"i": [1, 2]}, {"i": [3]}, compression=compression).read_bytes()) == plain


def test_ordinary_rows_come_back_unchanged_with_no_schema_and_no_warning(path, capsys):
    rows = [
        {"i": 3, "data": [0, 38, 79, 157], "text": "007", "x": 0.25},
        {"i": None, "data": [], "text": "", "x": None},
        {"i": -1, "data": [5], "text": "很好", "x": 2.0},
    ]
    tunefork.write_rows(path, rows)
    assert [row for batch in tunefork.read_batches(path) for row in batch.to_pylist()] == rows
    assert capsys.readouterr().err == ""


def test_a_batch_of_many_parts_keeps_its_order(path):
    table = pa.table({"i": np.arange(400_000)})
    assert read(write(path, table)).equals(table)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", None, "a"]).dictionary_encode(),
        pa.array(["a", None], pa.large_string()),
        pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)),
        pa.array([[1], None, []], pa.large_list(pa.uint64())),
        pa.array([[[1, 2]], [[3, 4]]], pa.list_(pa.list_(pa.int32(), 2), 1)),
        pa.array(np.array([0.5, np.inf], np.float16)),
        pa.array([b"\xff\0"], pa.binary(2)),
        pa.array([None, None]),
        pa.array([[], None]),
    ],
    ids=lambda column: str(column.type),
)
def test_other_arrow_types_keep_their_values(path, column):
    assert read(write(path, {"x": column}))["x"].to_pylist() == column.to_pylist()


@pytest.mark.parametrize(
    ("values", "warning", "read_back"),
    [
        ([0.1], "rounded to TFRecord's 32-bit floats: 0.1 becomes 0.10000000149", [float(np.float32(0.1))]),
        ([True, None, False], "stores as 1 and 0", [1, None, 0]),
        ([datetime.date(2020, 2, 29)], "written as text", ["2020-02-29"]),
        ([b"plain"], "read back as text", ["plain"]),
        ([[1], None, [2]], "read back as single values", [1, None, 2]),
    ],
)
def test_each_change_of_type_or_value_gets_one_warning(path, capsys, values, warning, read_back):
    write(path, {"x": values}, {"x": values})
    assert capsys.readouterr().err.count(warning) == 1
    assert read(path)["x"].to_pylist() == read_back * 2


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ([[1]], [[2], [], [3, None]], r"a list holds a null \(column 'x', row 4\)"),
        ([1.0], [None, 1e300], r"1e\+300 is too large .*row 3"),
        ([1], pa.array([2**63], pa.uint64()), "9223372036854775808 is too large .*row 2"),
        ([None], [{"a": 1}], "values of type struct"),
        ([None], [[[[1]]]], "values of type list"),
        ([1], [0.5], "integers at first, but floats from row 2"),
        ([[1]], [[[1]]], "integers at first, but integers in steps from row 2"),
        ([[[1]]], [[1]], "integers in steps at first, but integers from row 2"),
    ],
)
def test_what_tfrecord_cannot_hold_is_refused(path, first, second, complaint):
    with pytest.raises(TuneforkError, match=complaint):
        write(path, {"x": first}, {"x": second})


def test_a_batch_of_only_nulls_or_empty_lists_takes_the_kind_of_the_others(path, capsys):
    batches = [{"x": [None], "s": [None]}, {"x": [["a", "b"]], "s": [[[1]]]}, {"x": [[]], "s": [[]]}]
    assert read(write(path, *batches)).to_pydict() == {"x": [None, ["a", "b"], []], "s": [None, [[1]], []]}
    assert capsys.readouterr().err == ""


def test_empty_lists_written_before_their_type_is_known_come_back_with_a_warning(path, capsys):
    assert read(write(path, {"x": [[]]}, {"x": [["a", "b"]]}))["x"].to_pylist() == [[], ["a", "b"]]
    assert "TensorFlow may refuse" in capsys.readouterr().err


def test_a_column_of_nulls_that_a_sequence_example_leaves_out_gets_a_warning(path, capsys):
    assert read(write(path, {"x": [None], "s": [[[1]]]})).column_names == ["s"]
    assert "'x' is null in every row" in capsys.readouterr().err


def test_a_row_over_the_record_limit_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_RECORD_BYTES", 100)
    with pytest.raises(TuneforkError, match=r"row 2 makes a record of \d+ bytes, over the limit"):
        tunefork.write_rows(tmp_path / "a.tfrecord", [{"x": "short"}, {"x": "long" * 30}])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("table", [{"a": [b"1"], "b": [b"2"]}, {"a": [1]}, {"a": [b"1", None]}])
def test_raw_rows_must_be_bytes(path, table):
    with pytest.raises(TuneforkError, match=r"[Rr]aw record"):
        write(path, table, raw=True)
