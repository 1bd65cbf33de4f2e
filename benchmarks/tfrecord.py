"""TFRecord beside TensorFlow: reading, writing, and the memory that a conversion takes.

Each side's figure is its best of several rounds, taken in turn, and TensorFlow's is also the best of several set-ups.
"""

import argparse
import functools
import itertools
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import tensorflow as tf

import tunefork

SHARDS = 4
SCHEMA = {"i": "int64", "data": "int64[]"}
READ_TARGET, WRITE_TARGET, MEMORY_TARGET = 1.5, 10, 1.1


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


def report(title, rows, peer, ours, target=None):
    verdict = "" if target is None else f"  target {target}: {'met' if peer / ours >= target else 'MISSED'}"
    print(f"{title:<58}{rows / peer:>11,.0f}{rows / ours:>11,.0f}{peer / ours:>7.1f}x{verdict}", flush=True)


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
    ending = ".tfrecord.gz" if compression else ".tfrecord"
    tunefork.write_rows(folder / f"read{ending}", table, shards=SHARDS)
    pattern = folder / f"read-*{ending}"
    files = sorted(map(str, folder.glob(pattern.name)))
    ragged, padded = tf.io.RaggedFeature(tf.int64), tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    setups = itertools.product([256, 1024], [ragged, padded], [False, True])
    pipelines = [tensorflow_pipeline(files, compression, *setup) for setup in setups]
    trials = best_seconds({each: functools.partial(drain, each) for each in pipelines}, 1)
    fastest = sorted(trials, key=trials.get)[:2]

    total = table["data"].chunk(0).values.to_numpy().sum()
    ours = sum(batch["data"].flatten().to_numpy().sum() for batch in tunefork.read_batches(pattern))
    if not total == ours == sum(int(tf.reduce_sum(batch["data"])) for batch in fastest[0]):
        sys.exit("the two readers did not read the same values")

    jobs = {each: functools.partial(drain, each) for each in fastest}
    jobs["with a schema"] = lambda: drain(tunefork.read_batches(pattern, schema=SCHEMA))
    jobs["with no schema (two passes)"] = lambda: drain(tunefork.read_batches(pattern))
    seconds = best_seconds(jobs, rounds)
    peer = min(seconds.pop(each) for each in fastest)
    for name, taken in seconds.items():
        report(f"read {compression or 'plain'}, {name}", len(table), peer, taken, None if compression else READ_TARGET)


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
        "an Arrow table": (table, arrow_pairs),
        "dicts of NumPy arrays": (arrays, lambda: ((row["i"], row["data"].tolist()) for row in arrays)),
        "dicts of Python lists": (lists, lambda: ((row["i"], row["data"]) for row in lists)),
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
            sys.exit("the two writers did not write the same amount")
        for way in ("constructors", "in place"):
            report(f"write {name}, Example built {way}", len(table), seconds[way], seconds["tunefork"], WRITE_TARGET)


def peak_megabytes(*arguments):
    process = psutil.Popen([sys.executable, "-m", "tunefork", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    if process.returncode:
        sys.exit("the conversion failed")
    return peak / 1e6


def compare_memory(table, folder):
    peaks = {"TFRecord to Parquet": [], "Parquet to TFRecord": []}
    records, parquet = folder / "memory.tfrecord", folder / "memory.parquet"
    for times in (1, 10):
        tunefork.write_rows(records, [table] * times)
        peaks["TFRecord to Parquet"].append(peak_megabytes("convert", records, parquet))
        peaks["Parquet to TFRecord"].append(peak_megabytes("convert", parquet, records))
    for name, (small, large) in peaks.items():
        verdict = "met" if large <= MEMORY_TARGET * small else "MISSED"
        print(f"convert {name}: peak {small:.0f} MB, and {large:.0f} MB for ten times the rows: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["read", "write", "memory"])
    options = parser.parse_args()
    table = make_table(options.rows)
    print(f"{f'rows a second, TensorFlow {tf.__version__}':<58}{'TensorFlow':>11}{'tunefork':>11}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only in (None, "read"):
            compare_reading(table, folder, "", options.rounds)
            compare_reading(table, folder, "GZIP", options.rounds)
        if options.only in (None, "write"):
            compare_writing(table, folder, options.rounds)
        if options.only in (None, "memory"):
            compare_memory(table, folder)


if __name__ == "__main__":
    main()
