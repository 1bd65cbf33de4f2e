"""TFRecord beside TensorFlow: reading and writing.

Each side's figure is its best of several rounds, taken in turn, and TensorFlow's is also the best of several set-ups.
"""

import functools
import itertools
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

import tunefork
from benchmarks.results import Row

SHARDS = 4
SCHEMA = {"i": "int64", "data": "int64[]"}
READ_TARGET, WRITE_TARGET = 1.5, 10


def make_table(rows):
    random = np.random.default_rng(0)
    offsets = np.append(0, np.cumsum(random.integers(32, 225, rows))).astype(np.int32)
    token_ids = random.integers(0, 50_257, offsets[-1])
    return pa.table({"i": np.arange(rows), "data": pa.ListArray.from_arrays(offsets, token_ids)})


def best_seconds(jobs, rounds):
    seconds = dict.fromkeys(jobs, math.inf)
    for _, (name, job) in itertools.product(range(rounds), jobs.items()):
        start = time.perf_counter()
        job()
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds


def tensorflow_pipeline(files, compression, batch_size, feature, per_file):
    features = {"i": tf.io.FixedLenFeature([], tf.int64), "data": feature}

    def parsed(names, calls):
        records = tf.data.TFRecordDataset(names, compression, buffer_size=2**20).batch(batch_size)
        return records.map(lambda batch: tf.io.parse_example(batch, features), num_parallel_calls=calls)

    if per_file:  # far faster than num_parallel_reads, which hands over one record at a time
        dataset = tf.data.Dataset.from_tensor_slices(files).interleave(
            lambda name: parsed(name, None), num_parallel_calls=tf.data.AUTOTUNE, deterministic=False
        )
    else:
        dataset = parsed(files, tf.data.AUTOTUNE)
    return dataset.prefetch(tf.data.AUTOTUNE)


def drain(batches):
    for _ in batches:
        pass


def compare_reading(table, folder, compression, rounds):
    name, ending = ("zipped", ".tfrecord.gz") if compression else ("plain", ".tfrecord")
    tunefork.write_rows(folder / f"{name}{ending}", table, shards=SHARDS)
    pattern = folder / f"{name}-*{ending}"
    files = sorted(map(str, folder.glob(pattern.name)))
    ragged, padded = tf.io.RaggedFeature(tf.int64), tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    setups = itertools.product([256, 1024], [ragged, padded], [False, True])
    pipelines = [tensorflow_pipeline(files, compression, *setup) for setup in setups]
    trials = best_seconds({each: functools.partial(drain, each) for each in pipelines}, 1)
    fastest = sorted(trials, key=trials.get)[:2]

    total = table["data"].chunk(0).values.to_numpy().sum()
    ours = sum(batch["data"].flatten().to_numpy().sum() for batch in tunefork.read_batches(pattern))
    if not total == ours == sum(int(tf.reduce_sum(batch["data"])) for batch in fastest[0]):
        raise RuntimeError("the two readers did not read the same values")

    jobs = {each: functools.partial(drain, each) for each in fastest}
    jobs["with a schema"] = lambda: drain(tunefork.read_batches(pattern, schema=SCHEMA))
    jobs["with no schema"] = lambda: drain(tunefork.read_batches(pattern))
    seconds = best_seconds(jobs, rounds)
    peer = min(seconds.pop(each) for each in fastest)
    for name, taken in seconds.items():
        work, headline = f"Reading {'GZIP ' if compression else ''}TFRecord {name}", name == "with a schema"
        target = None if compression and headline else READ_TARGET
        yield Row(work, "`tf.data`", peer, taken, target=target, headline=headline and not compression)


def example_by_constructors(number, ids):
    """The usual way."""
    feature = {
        "i": tf.train.Feature(int64_list=tf.train.Int64List(value=[number])),
        "data": tf.train.Feature(int64_list=tf.train.Int64List(value=ids)),
    }
    return tf.train.Example(features=tf.train.Features(feature=feature))


def example_in_place(number, ids):
    """The fastest way found: no message is built only to be copied into its parent."""
    example = tf.train.Example()
    feature = example.features.feature
    feature["i"].int64_list.value.append(number)
    feature["data"].int64_list.value.extend(ids)
    return example


def tensorflow_write(path, pairs, make_example):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number, ids in pairs():
            writer.write(make_example(number, ids).SerializeToString())


def compare_writing(table, folder, rounds):
    def arrow_pairs():
        column = table["data"].chunk(0)
        values, spans = column.values.to_numpy(), itertools.pairwise(column.offsets.to_numpy().tolist())
        return zip(table["i"].to_numpy().tolist(), (values[start:end].tolist() for start, end in spans), strict=True)

    lists = [{"i": number, "data": ids} for number, ids in arrow_pairs()]
    arrays = [{"i": row["i"], "data": np.array(row["data"])} for row in lists]
    inputs = {
        "Arrow": (table, arrow_pairs),
        "NumPy arrays": (arrays, lambda: ((row["i"], row["data"].tolist()) for row in arrays)),
        "Python lists": (lists, lambda: ((row["i"], row["data"]) for row in lists)),
    }
    for name, (rows, pairs) in inputs.items():
        ours, theirs = folder / "ours.tfrecord", folder / "theirs.tfrecord"
        jobs = {
            "tunefork": functools.partial(tunefork.write_rows, ours, rows),
            "constructors": functools.partial(tensorflow_write, theirs, pairs, example_by_constructors),
            "in place": functools.partial(tensorflow_write, theirs, pairs, example_in_place),
        }
        seconds = best_seconds(jobs, rounds)
        if ours.stat().st_size != theirs.stat().st_size:
            raise RuntimeError("the two writers did not write the same amount")
        remark = f"{seconds['in place'] / seconds['tunefork']:.1f} times as fast as with `Example` built in place"
        others = {"remark": remark, "target": WRITE_TARGET, "headline": rows is table}
        yield Row(f"Writing TFRecord from {name}", "TensorFlow", seconds["constructors"], seconds["tunefork"], **others)


def reading_and_writing(precision: str, tiny: bool) -> list[Row]:
    table = make_table(100 if tiny else 200_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reading = [row for compression in ("", "GZIP") for row in compare_reading(table, folder, compression, 3)]
        return [*reading, *compare_writing(make_table(len(table) // 2), folder, 2)]
