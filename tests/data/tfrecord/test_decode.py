import struct

import pyarrow as pa
import pytest

from tests.data.tfrecord.reference import example, field, read, save
from tunefork import TuneforkError, read_batches


@pytest.fixture
def table(tmp_path):
    return lambda *payloads, **options: read(save(tmp_path / "shard", payloads), **options)


def entry(name, feature):
    return field(1, field(1, field(1, name) + field(2, feature)))


def ints(contents):
    return field(3, contents)


UNKNOWN = b"\x48\x05" + b"\x51" + bytes(8) + field(11, b"?") + b"\x63\x08\x01\x64" + b"\x6d" + bytes(4)
SPELLINGS = {
    "packed": entry(b"x", ints(field(1, b"\x01\xac\x02"))),
    "unpacked": entry(b"x", ints(b"\x08\x01\x08\xac\x02")),
    "both": entry(b"x", ints(b"\x08\x01" + field(1, b"\xac\x02"))),
    "value before name": field(1, field(1, field(2, ints(field(1, b"\x01\xac\x02"))) + field(1, b"x"))),
    "list in two parts": entry(b"x", ints(b"\x08\x01") + ints(b"\x08\xac\x02")),
    "later kind wins": entry(b"x", field(1, field(1, b"old")) + ints(field(1, b"\x01\xac\x02"))),
    "later entry wins": example(x=[7]) + example(x=[1, 300]),
    "unknown fields": UNKNOWN + entry(b"x", UNKNOWN + ints(b"\x08\x01" + UNKNOWN + b"\x08\xac\x02")),
}


@pytest.mark.parametrize("payload", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_that_protobuf_allows_gives_the_same_values(table, payload):
    assert table(payload).to_pylist() == [{"x": [1, 300]}]


def test_unpacked_floats_negative_integers_and_trailing_zeros_survive(table):
    floats = entry(b"f", field(2, b"\x0d" + struct.pack("<f", 0.5) + b"\x0d" + struct.pack("<f", -2)))
    rows = table(floats + example(n=[-1, -(2**63), 2**63 - 1], b=[b"\xff\0\0"])).to_pylist()
    assert rows == [{"f": [0.5, -2], "n": [-1, -(2**63), 2**63 - 1], "b": b"\xff\0\0"}]


@pytest.mark.parametrize("before", range(9))
def test_a_varint_may_have_ten_bytes_but_not_eleven(table, before):
    ten, eleven = (entry(b"x", ints(field(1, bytes(before) + b"\xff" * size + b"\x01"))) for size in (9, 10))
    assert table(ten, schema={"x": "int64[]"})["x"].to_pylist() == [[0] * before + [-1]]
    with pytest.raises(TuneforkError, match=r"not a tf\.train\.Example"):
        table(eleven)


def test_types_are_those_of_all_the_shards_from_the_first_batch_on(tmp_path):
    usual = example(n=[1], text=["é".encode()], blob=[b"a"], late=None, pad=[bytes(40)])
    first = save(tmp_path / "0", [usual] * 50_000)
    second = save(tmp_path / "1", [example(n=[1, 2], text=[b"b"], blob=[b"\xff"], late=[0.5], new=[7])])
    batches = list(read_batches([first, second]))
    assert len(batches) > 2 and len({batch.schema for batch in batches}) == 1
    assert batches[0][:1].to_pylist() == [
        {"n": [1], "text": "é", "blob": b"a", "late": None, "pad": "\0" * 40, "new": None}
    ]
    assert batches[-1].to_pylist() == [{"n": [1, 2], "text": "b", "blob": b"\xff", "late": 0.5, "pad": None, "new": 7}]


def test_an_empty_list_differs_from_a_missing_feature_whatever_its_kind(table):
    rows = table(example(x=[]), entry(b"x", ints(field(1, b""))), example(x=None), b"", example(x=[b"a"]))
    assert rows["x"].to_pylist() == [[], [], None, None, ["a"]]


def test_feature_lists_are_lists_of_lists(table):
    rows = table(example(i=[1], steps={"s": [[1, 2], None, []]}), example(steps={"s": []}), example(i=[3]))
    assert rows.to_pydict() == {"i": [1, None, 3], "s": [[[1, 2], None, []], [], None]}


def test_a_feature_and_a_feature_list_of_one_name_are_both_kept(table, capsys):
    payload = example(x=[1], steps={"x": [[0.5]]})
    assert table(payload).to_pylist() == [{"x": 1, "x_steps": [[0.5]]}]
    assert "'x_steps'" in capsys.readouterr().err
    assert table(payload, example(steps={"x": []}), schema={"x": "float32[][]"})["x"].to_pylist() == [[[0.5]], []]


def test_a_feature_of_two_kinds_is_refused_before_any_row_is_given(tmp_path):
    path = save(tmp_path / "shard", [example(x=[1]), example(x=[0.5])])
    with pytest.raises(TuneforkError, match=r"(?=.*int64 values \(\S+ record 1,)(?=.*float32 values \(\S+ record 2,)"):
        read_batches(path)


@pytest.mark.parametrize("payload", [b"plain text", b"\x18\x05", field(1, example(x=[1])), entry(b"\xff", b"")])
@pytest.mark.parametrize("skip_damaged", [False, True])
def test_other_messages_are_refused_as_tables_and_read_raw(table, payload, skip_damaged):
    with pytest.raises(TuneforkError, match=r"(?s)not a tf\.train\.Example.*record 1, byte 0.*raw=True"):
        table(payload, skip_damaged=skip_damaged)
    assert table(payload, raw=True).to_pylist() == [{"record": payload}]


def test_too_many_features_are_refused_unless_a_schema_picks_some(table):
    payload = example(**{f"f{number}": None for number in range(10_000)}, x=[1])
    with pytest.raises(TuneforkError, match="limit of 10,000 different features"):
        table(payload)
    assert table(payload, schema={"x": "int64"}).to_pylist() == [{"x": 1}]


def test_large_defaults_make_small_batches(tmp_path):
    path = save(tmp_path / "shard", [example(i=[i]) for i in range(40)])
    batches = list(read_batches(path, schema={"i": "int64", "x": {"type": "float32[500000]", "default": 0}}))
    assert max(batch.nbytes for batch in batches) < 2**25
    assert [i for batch in batches for i in batch["i"].to_pylist()] == list(range(40))


def test_a_schema_picks_shapes_and_fills(table):
    schema = {
        "box": {"type": "int64[2, 2]", "default": -1},
        "ids": "int64[]",
        "name": {"type": "text", "default": "?"},
        "blob": {"type": "bytes", "default": None},
        "s": "float32[][2]",
    }
    full = example(box=[1, 2, 3, 4], ids=[5], name=[b"a"], blob=[b"b"], other=[0], steps={"s": [[0.5, 1.0]]})
    rows = table(full, example(box=None, name=[]), schema=schema)
    assert rows.to_pylist() == [
        {"box": [[1, 2], [3, 4]], "ids": [5], "name": "a", "blob": b"b", "s": [[0.5, 1]]},
        {"box": [[-1, -1], [-1, -1]], "ids": [], "name": "?", "blob": None, "s": []},
    ]
    assert rows["box"].type == pa.list_(pa.list_(pa.int64(), 2), 2)


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"data": "int64[2]"}, r"'data' has length 3, not 2 \(.*record 2, byte \d+"),
        ({"data": "float32[]"}, "holds int64 values, not float32"),
        ({"dta": "int64"}, r"(?s)'dta' is missing .*record 1.*Did you mean 'data'"),
        ({"b": "text"}, r"not UTF-8 text \(.*record 2"),
        ({"data": "int64[][]"}, "'data' is a plain feature"),
        ({"s": "int64[]"}, "'s' is a feature list"),
        ({"data": "int32"}, "the type 'int32'"),
        ({"data": "int64[0]"}, "the type"),
        ({"data": int}, "the type"),
        ({"data": "int64[99999,99999]"}, "over the limit"),
        ({"data": {"type": "int64", "defualt": 0}}, "unknown key 'defualt'"),
        ({"data": {"type": "int64", "default": 0.5}}, "default 0.5 does not fit"),
        ({"data": {"type": "int64[2]", "default": [1, 2, 3]}}, "does not fit"),
        ({"data": {"type": "text[]", "default": "ab"}}, "does not fit"),
        ({}, "the schema is {}"),
    ],
)
def test_a_schema_that_does_not_fit_is_explained(table, schema, complaint):
    payloads = example(data=[1, 2], b=[b"a"], steps={"s": [[1]]}), example(data=[1, 2, 3], b=[b"\xff"])
    with pytest.raises(TuneforkError, match=complaint):
        table(*payloads, schema=schema)


def test_a_misspelt_optional_feature_gets_a_warning(table, capsys):
    table(example(data=[1]), schema={"dta": "int64[]"})
    assert "no record has 'dta'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "rows", "columns"),
    [
        ("tfx_taxi", 15_000, 18),
        ("tfx_penguin", 234, 5),
        ("tfx_sequence", 4_500, 3),
        ("detext_ranking", 40, 18),
        ("detext_smart_compose", 40, 2),
        ("gdmix", 2, 7),
        ("deepconsensus", 65, 8),
    ],
)
def test_public_files_have_their_published_size(shared_data, folder, rows, columns):
    assert read(*sorted((shared_data / "tfrecord" / folder).iterdir())).shape == (rows, columns)


def test_every_one_of_many_uneven_shards_has_its_say_in_the_columns(tmp_path):
    sizes = [1, 0, 3, 1, 1, 40, 1, 0, 2]
    shards = [
        save(tmp_path / str(n), [example(pad=[bytes(100_000)])] * size + [example(**{f"f{n}": [n]})])
        for n, size in enumerate(sizes)
    ]
    table = read(*shards)
    assert [table[f"f{n}"].drop_null().to_pylist() for n in range(9)] == [[n] for n in range(9)]
