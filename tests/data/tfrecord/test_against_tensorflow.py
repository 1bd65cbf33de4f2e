import numpy as np
import pyarrow as pa
import pytest

import tunefork
from tests.data.tfrecord.reference import values_of, write

pytestmark = pytest.mark.peer

TABLES = ["deepconsensus", "detext_ranking", "detext_smart_compose", "gdmix", "tfx_penguin", "tfx_sequence", "tfx_taxi"]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def payloads_by_tensorflow(tf, paths, compression=None):
    if compression is None:
        compression = "GZIP" if paths[0].suffix == ".gz" else ""
    batches = tf.data.TFRecordDataset(list(map(str, paths)), compression).batch(4096)
    return [payload for batch in batches for payload in batch.numpy()]


def rows_by_tensorflow(tf, payloads):
    for payload in payloads:
        message = tf.train.SequenceExample.FromString(payload)
        row = {name: values_of(feature) for name, feature in message.context.feature.items()}
        for name, steps in message.feature_lists.feature_list.items():
            row[name] = [values_of(step) for step in steps.feature]
        yield {name: values for name, values in row.items() if values is not None}


def as_stored(value):
    return list(map(as_stored, value)) if isinstance(value, list) else value.encode() if type(value) is str else value


def stored_rows(table):
    return [
        {name: as_stored(cell if isinstance(cell, list) else [cell]) for name, cell in row.items() if cell is not None}
        for row in table.to_pylist()
    ]


def read(path, **options):
    return pa.Table.from_batches(tunefork.read_batches(path, **options))


def test_every_public_folder_is_compared(shared_data):
    assert {folder.name for folder in (shared_data / "tfrecord").iterdir()} == {*TABLES, "nucleus", "ranking"}


@pytest.mark.parametrize("name", TABLES)
def test_public_files_decode_as_in_tensorflow_and_are_written_back_unchanged(tf, shared_data, tmp_path, name):
    folder = shared_data / "tfrecord" / name
    expected = list(rows_by_tensorflow(tf, payloads_by_tensorflow(tf, sorted(folder.iterdir()))))
    table = read(folder)
    assert stored_rows(table) == expected
    tunefork.write_rows(tmp_path / "copy.tfrecord", table)
    assert list(rows_by_tensorflow(tf, payloads_by_tensorflow(tf, [tmp_path / "copy.tfrecord"]))) == expected


@pytest.mark.parametrize("name", ["nucleus", "ranking"])
def test_public_files_of_other_messages_are_read_raw_and_refused_as_tables(tf, shared_data, name):
    (path,) = (shared_data / "tfrecord" / name).iterdir()
    assert read(path, raw=True)["record"].to_pylist() == payloads_by_tensorflow(tf, [path])
    with pytest.raises(tunefork.TuneforkError, match=r"not a tf\.train\.Example"):
        read(path)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflows_own_parser_reads_what_tunefork_writes(tf, tmp_path, compression):
    columns = {
        "i": [-(2**63), None, 2**63 - 1],
        "data": [[0, 38, 79, 157], [], [-1]],
        "x": [[0.5, -np.inf], [], [3.0]],
        "text": ["很好", "", "a\0"],
        "words": [["a", ""], None, ["b"]],
        "steps": [[[1, 2], []], None, [[3], None]],
    }
    path = write(tmp_path / "a", columns, compression=compression.lower() or None)
    payloads = payloads_by_tensorflow(tf, [path], compression)
    features = {
        "i": tf.io.FixedLenFeature([], tf.int64, default_value=7),
        "data": tf.io.RaggedFeature(tf.int64),
        "x": tf.io.RaggedFeature(tf.float32),
        "text": tf.io.FixedLenFeature([], tf.string),
        "words": tf.io.RaggedFeature(tf.string),
    }
    context, lists, _ = tf.io.parse_sequence_example(payloads, features, {"steps": tf.io.RaggedFeature(tf.int64)})
    expected = {name: as_stored(values) for name, values in columns.items()} | {
        "i": [-(2**63), 7, 2**63 - 1],
        "words": [[b"a", b""], [], [b"b"]],
        "steps": [[[1, 2], []], [], [[3], []]],
    }
    del columns["steps"]
    examples = payloads_by_tensorflow(tf, [write(path, columns, compression=compression.lower() or None)], compression)
    for parsed in (context, tf.io.parse_example(examples, features)):
        found = {
            name: each.to_list() if isinstance(each, tf.RaggedTensor) else each.numpy().tolist()
            for name, each in (parsed | lists).items()
        }
        assert found == expected


def test_empty_lists_of_no_type_take_the_type_that_tensorflow_expects(tf, tmp_path):
    path = write(tmp_path / "a", {"x": [["a", "b"]]}, {"x": [[]]})
    parsed = tf.io.parse_example(payloads_by_tensorflow(tf, [path]), {"x": tf.io.RaggedFeature(tf.string)})
    assert parsed["x"].to_list() == [[b"a", b"b"], []]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tunefork_reads_what_tensorflow_writes(tf, tmp_path, compression):
    rows = [{"i": i, "data": list(range(-2, i))} for i in range(300)]
    with tf.io.TFRecordWriter(str(tmp_path / "shard"), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            example.features.feature["i"].int64_list.value.append(row["i"])
            example.features.feature["data"].int64_list.value.extend(row["data"])
            writer.write(example.SerializeToString())
    assert read(tmp_path / "shard").to_pylist() == rows
