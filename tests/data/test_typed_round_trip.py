"""Values of every kind, under any column names, come back unchanged from the formats that keep types."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

import tunefork
from tests.data.test_round_trip import texts
from tunefork.data.reading import open_table
from tunefork.data.values import spelled

words = texts.filter(lambda text: text.strip() not in ("", "\x1a"))
integers = st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
dates = st.dates(datetime.date(1800, 1, 1))
moments = st.datetimes(datetime.datetime(1800, 1, 1))
FLAT = [words, integers, floats, st.booleans(), dates, moments]
IN_ARROW = [*FLAT, st.binary(), st.timedeltas(-datetime.timedelta(9999), datetime.timedelta(9999)), st.times()]
IN_ARROW += [st.lists(st.lists(integers | st.none())), st.fixed_dictionaries({"a b": words, "": st.lists(floats)})]
IN_RECORDS = [words, integers, st.floats(allow_nan=False, width=32), st.binary().map(b"\xff".__add__)]
IN_RECORDS += [st.lists(kind, min_size=2, max_size=4) for kind in IN_RECORDS]
KINDS = {"xlsx": FLAT, "parquet": IN_ARROW, "arrow": IN_ARROW, "tfrecord": IN_RECORDS, "tfrecord.gz": IN_RECORDS}


@pytest.mark.parametrize("ending", KINDS)
@seed(20)
@settings(max_examples=60)
@given(data=st.data())
def test_what_is_written_is_read_back(tmp_path_factory, ending, data):
    names = data.draw(st.lists(texts, min_size=1, max_size=4, unique=True))
    columns = {name: data.draw(st.sampled_from(KINDS[ending])) | st.none() for name in names}
    row = st.fixed_dictionaries(columns).filter(lambda row: any(cell is not None for cell in row.values()))
    rows = [{name: row[name] for name in names} for row in data.draw(st.lists(row, min_size=1, max_size=4))]
    assume(ending != "xlsx" or any(row.get("", 0) is not None for row in rows))  # with no name or value it is no column
    path = tmp_path_factory.getbasetemp() / f"typed.{ending}"
    if ending == "arrow":  # which is only read
        table = pa.Table.from_pylist(rows)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    else:
        tunefork.write_rows(path, rows)
    table = open_table(path)
    assert table.columns == names
    for written, found in zip(rows, table.rows(), strict=True):
        for name, cell in written.items():
            assert found[name] == cell or (ending == "xlsx" and found[name] in in_a_sheet(cell))


def in_a_sheet(cell):
    """What Excel cannot hold exactly is text, and midnight is the same number as its day."""
    is_midnight = isinstance(cell, datetime.datetime) and cell.time() == datetime.time()
    return [spelled(cell), *([cell.date()] if is_midnight else [])]


MATRIX = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.5]]


@pytest.mark.parametrize("cell", [MATRIX, np.array(MATRIX, "f4"), np.ravel(MATRIX)], ids=["lists", "array", "flat"])
def test_a_matrix_in_tfrecord_is_read_by_its_shape(tmp_path, cell, capsys):
    tunefork.write_rows(tmp_path / "a.tfrecord", [{"i": 1, "m": cell}, {"i": 2, "m": None}, {"i": 3, "m": cell}])
    schema = {"m": {"type": "float32[2,3]", "default": 0}}
    (batch,) = tunefork.read_batches(tmp_path / "a.tfrecord", schema=schema)
    assert batch["m"].to_pylist() == [MATRIX, [[0] * 3] * 2, MATRIX]
    (tensors,) = tunefork.RecordDataset(tmp_path / "a.tfrecord", schema, batch_size=3)
    assert tensors["m"].tolist() == batch["m"].to_pylist()
    assert "no record has" not in capsys.readouterr().err


@pytest.mark.parametrize(("shape", "said"), [("[2,3]", None), ("[3,2]", "2 rows, not 3"), ("[2,4]", "length 3, not 4")])
def test_a_matrix_of_another_shape_is_refused(tmp_path, shape, said):
    tunefork.write_rows(tmp_path / "a.tfrecord", [{"m": MATRIX}])
    batches = tunefork.read_batches(tmp_path / "a.tfrecord", schema={"m": f"float32{shape}"})
    if said is None:
        assert next(batches).to_pylist() == [{"m": MATRIX}]
    else:
        with pytest.raises(tunefork.TuneforkError, match=said):
            next(batches)
