"""Every type of Arrow, alone and inside each container, is read and written, or refused by name."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tunefork
from tunefork.data.reading import open_table
from tunefork.data.values import json_ready, spelled

MOMENT = 1_700_000_000  # 2023-11-14 22:13:20 UTC
TEXTS = ["the film was good", "the plot was bad", "the cast was good"]
SECOND = pa.array([False, True, False])


def twice(value, kind):
    return pa.array([value, None, value], kind)


def extended(kind, value):
    return pa.ExtensionArray.from_storage(kind, twice(value, kind.storage_type))


CHOICES = pa.array([0, 1, 0], pa.int8())
# Each array holds a value, a null and the value again. Beside it is that value in JSON.
VALUES = {
    "null": (pa.nulls(3), None),
    "uint64": (twice(2**64 - 1, pa.uint64()), 2**64 - 1),
    "float16": (pa.array(np.full(3, 1.5, "f2"), mask=np.array(SECOND)), 1.5),
    "string view": (twice("longer than twelve bytes", pa.string_view()), "longer than twelve bytes"),
    "binary view": (twice(b"\xff", pa.binary_view()), "base64:/w=="),
    "large string": (twice("é", pa.large_string()), "é"),
    "fixed binary": (twice(b"ab", pa.binary(2)), "ab"),
    "decimal32": (twice(Decimal("1.50"), pa.decimal32(5, 2)), "1.50"),
    "decimal256": (twice(Decimal("1.50"), pa.decimal256(50, 2)), "1.50"),
    "hundreds": (twice(Decimal(300), pa.decimal128(5, -2)), "3E+2"),
    "date64": (twice(86_400_000, pa.date64()), "1970-01-02"),
    "far date": (twice(2_932_897, pa.date32()), "10000-01-01"),
    "time": (twice(61, pa.time32("s")), "00:01:01"),
    "nanosecond time": (twice(61 * 10**9 + 7, pa.time64("ns")), "00:01:01.000000007"),
    "nanoseconds": (twice(MOMENT * 10**9 + 123456789, pa.timestamp("ns")), "2023-11-14T22:13:20.123456789"),
    "whole seconds": (twice(MOMENT * 10**9, pa.timestamp("ns")), "2023-11-14T22:13:20"),
    "before 1970": (twice(-1, pa.timestamp("ns")), "1969-12-31T23:59:59.999999999"),
    "zone": (twice(MOMENT * 10**9 + 5, pa.timestamp("ns", "Asia/Tokyo")), "2023-11-15T07:13:20.000000005+09:00"),
    "offset": (twice(MOMENT, pa.timestamp("s", "+05:30")), "2023-11-15T03:43:20+05:30"),
    "unknown zone": (twice(MOMENT * 1000, pa.timestamp("ms", "Mars/Base")), "2023-11-14T22:13:20.000+00:00"),
    "far moment": (twice(2_932_897 * 86_400_000, pa.timestamp("ms")), "10000-01-01T00:00:00.000"),
    "duration": (twice(90, pa.duration("s")), "0:01:30"),
    "nanosecond duration": (twice(1_500_000_001, pa.duration("ns")), "0:00:01.500000001"),
    "long duration": (twice(2**60, pa.duration("s")), f"{2**60} s"),
    "interval": (twice((1, 2, 3), pa.month_day_nano_interval()), "[1, 2, 3]"),
    "empty object": (twice({}, pa.struct([])), {}),
    "uuid": (extended(pa.uuid(), uuid.UUID(int=5).bytes), "00000000-0000-0000-0000-000000000005"),
    "json": (extended(pa.json_(), '{"a": 1}'), '{"a": 1}'),
    "bool8": (extended(pa.bool8(), 1), True),
    "opaque": (extended(pa.opaque(pa.binary(), "shape", "maker"), b"x"), "x"),
    "tensor": (extended(pa.fixed_shape_tensor(pa.int8(), [2, 3]), range(6)), [[0, 1, 2], [3, 4, 5]]),
    "transposed": (
        extended(pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=[1, 0]), range(6)),
        [[0, 3], [1, 4], [2, 5]],
    ),
    "union": (pa.UnionArray.from_sparse(CHOICES, [pa.array([7, 0, 7]), pa.array(["a", None, "c"])]), "7"),
}
# Each keeps the second row null. Beside it is what becomes of a value.
CONTAINERS = {
    "alone": (lambda x: x, lambda v: v),
    "list": (lambda x: pa.ListArray.from_arrays([0, 1, 2, 3], x, mask=SECOND), lambda v: [v]),
    "large list": (lambda x: pa.LargeListArray.from_arrays([0, 1, 2, 3], x, mask=SECOND), lambda v: [v]),
    "list view": (lambda x: pa.ListViewArray.from_arrays([2, 1, 0], [1, 1, 1], x, mask=SECOND), lambda v: [v]),
    "fixed list": (lambda x: pa.FixedSizeListArray.from_arrays(x, 1, mask=SECOND), lambda v: [v]),
    "struct": (lambda x: pa.StructArray.from_arrays([x], ["f"], mask=SECOND), lambda v: {"f": v}),
    "map": (lambda x: pa.MapArray.from_arrays([0, 1, 2, 3], list("kkk"), x, mask=SECOND), lambda v: [["k", v]]),
    "dictionary": (lambda x: pa.DictionaryArray.from_arrays([0, None, 0], x[:1]), lambda v: v),
    "runs": (lambda x: pa.RunEndEncodedArray.from_arrays([1, 2, 3], x), lambda v: v),
}


def saved(path, table):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


def column(source):
    return json_ready([row["extra"] for row in open_table(source).rows()])


def may_be_refused(name, wanted, ending):
    """By what the manual says of each format."""
    if ending == "parquet":
        return name == "empty object"
    depth = json.dumps(wanted).count("[", 0, 3) if isinstance(wanted, list) else 0
    has_objects = "{" in json.dumps(wanted).replace('"{', "") or '["k"' in json.dumps(wanted)
    return ending == "tfrecord" and (has_objects or depth > 2 or name in ("uint64", "null"))


CASES = [
    (name, container)
    for name, (array, _) in VALUES.items()
    for container in CONTAINERS
    if container != "dictionary" or not isinstance(array, pa.ExtensionArray)  # which Arrow itself cannot store
]


@pytest.mark.parametrize(("name", "container"), CASES)
def test_each_type_is_read_and_goes_to_each_format(tmp_path, name, container):
    (array, value), (wrap, wrapped) = VALUES[name], CONTAINERS[container]
    table, wanted = pa.table({"text": TEXTS, "extra": wrap(array)}), wrapped(value)
    path = saved(tmp_path / "rows.arrow", table)
    assert column(path) == column(table) == [wanted, None, wanted]
    assert column(table.slice(1)) == [None, wanted]
    assert tunefork.peek(path).first_rows[0] == {"text": TEXTS[0], "extra": wanted}
    for ending in ("jsonl", "parquet", "tfrecord", *("json", "csv", "xlsx") * (container in ("alone", "list"))):
        try:
            tunefork.convert(path, tmp_path / f"out.{ending}")
        except tunefork.TuneforkError as error:
            assert may_be_refused(name, wanted, ending), error
            continue
        first, second, _ = column(tmp_path / f"out.{ending}")
        if ending in ("jsonl", "json", "parquet"):
            assert (first, second) == (wanted, None)
        elif ending == "tfrecord":  # which has no booleans, and does not tell a list of one value from the value
            assert wanted in (first, [first]) and not second
        else:
            assert spelled(first) == spelled(wanted) and not second


def test_nanoseconds_stay_in_parquet_beside_the_token_ids(tmp_path, generator_folder):
    times = pa.array([MOMENT * 10**9, None, MOMENT * 10**9 + 1], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"text": TEXTS, "at": times}), tmp_path / "a.parquet")
    tunefork.convert(tmp_path / "a.parquet", tmp_path / "b.parquet", tokenizer=generator_folder)
    assert pq.read_table(tmp_path / "b.parquet")["at"].combine_chunks().equals(times)


def test_a_model_reads_its_column_and_hands_on_the_others(tmp_path, classifier_folder):
    table = pa.table({"text": pa.array(TEXTS, pa.string_view())} | {name: x for name, (x, _) in VALUES.items()})
    tunefork.classify(saved(tmp_path / "a.arrow", table), model=classifier_folder, out=tmp_path / "out.jsonl")
    first = open_table(tmp_path / "out.jsonl").head[0]
    assert {name: first[name] for name in VALUES} == {name: value for name, (_, value) in VALUES.items()}


def test_shards_of_different_layouts_and_units_are_one_table(tmp_path):
    for number, (text, unit, at) in enumerate([(pa.string_view(), "ns", 1), (pa.string(), "s", 1)]):
        table = pa.table({"text": pa.array(TEXTS[:1], text), "extra": pa.array([at], pa.timestamp(unit))})
        saved(tmp_path / f"part-{number}.arrow", table)
    assert pa.Table.from_batches(tunefork.read_batches(tmp_path))["extra"].cast("int64").to_pylist() == [1, 10**9]


def test_keys_or_columns_of_the_same_name_are_refused(tmp_path):
    both = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"])
    with pytest.raises(tunefork.TuneforkError, match="two keys of 'extra' are called 'a'"):
        open_table(pa.table({"extra": both}))
    with pytest.raises(tunefork.TuneforkError, match="two columns are called 'a'"):
        tunefork.write_rows(tmp_path / "a.jsonl", pa.Table.from_struct_array(both))


@pytest.mark.peer
def test_the_types_of_pandas_and_datasets_are_read(tmp_path):
    import datasets
    import pandas as pd

    cases = [
        (pd.to_datetime([MOMENT * 10**9 + 1], utc=True), "2023-11-14T22:13:20.000000001+00:00"),
        (pd.PeriodIndex(["2024-05"], freq="M"), "2024-05"),
        (pd.IntervalIndex.from_breaks([1, 2]), {"left": 1, "right": 2}),
        (pd.Categorical([3]), 3),
        (pd.arrays.SparseArray([2.5]), 2.5),
        (np.array([1 + 2j]), "(1+2j)"),
        ([datetime.time(1, 2)], "01:02:00"),
        *(
            (pd.arrays.ArrowExtensionArray(VALUES[name][0][:1]), VALUES[name][1])
            for name in ("nanosecond time", "json")
        ),
    ]
    matrices = datasets.Features({"extra": datasets.Array2D((1, 2), "int32")})
    sources = [(pd.DataFrame({"extra": values}), wanted) for values, wanted in cases]
    sources.append((datasets.Dataset.from_dict({"extra": [[[1, 2]]]}, matrices), [[1, 2]]))
    sources.append((datasets.Dataset(pa.table({"extra": VALUES["nanoseconds"][0][:1]})), VALUES["nanoseconds"][1]))
    for source, wanted in sources:
        for ending in ("jsonl", "parquet"):
            tunefork.write_rows(tmp_path / f"a.{ending}", source)
            assert column(source) == column(tmp_path / f"a.{ending}") == [wanted]
