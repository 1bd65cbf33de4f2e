import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import tunefork
from tests.data.tfrecord.reference import example, read, save

ROOT = Path(__file__).resolve().parents[3]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def test_malformed_payloads_are_judged_as_protobuf_judges_them_and_never_read_out_of_bounds(tmp_path):
    # A generic processor has no CRC instruction, so this also covers the checksum's portable form.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    tally = json.loads(python("-m", "tests.data.tfrecord.fuzz", tmp_path, 8000, **settings))
    assert tally["bounds_are_checked"]
    assert tally["both read"] > 500 and tally["both refuse"] > 4000 and tally["files read"] > 100
    assert tally.get("only protobuf refuses", 0) < 40  # such as a group that ends with another group's number


def test_recognising_a_file_imports_neither_numba_nor_torch(tmp_path):
    script = """if True:
        import pathlib, sys
        import tunefork.data.reading
        from tunefork.data.tfrecord.compression import looks_like_tfrecord
        print(looks_like_tfrecord(pathlib.Path(sys.argv[1])), {"numba", "torch"} & set(sys.modules))"""
    assert python("-c", script, save(tmp_path / "a", [example(i=[1])])).strip() == "True set()"


def test_a_second_process_compiles_nothing_and_needs_no_torch(tmp_path):
    path = save(tmp_path / "a", [example(i=[1])])
    read(path)
    script = """if True:
        import sys, tunefork
        list(tunefork.read_batches(sys.argv[1]))
        from tunefork.data.tfrecord import frames, wire
        print([sum(each.stats.cache_hits.values()) for each in (frames.scan, wire.parse)], "torch" in sys.modules)"""
    assert python("-c", script, path).strip() == "[1, 1] False"


def test_the_codec_runs_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "tunefork"
    shutil.copytree(Path(tunefork.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = package / "data" / "tfrecord" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even a user who may write anywhere
    script = """if True:
        import numpy as np
        from tunefork.data.tfrecord import spans
        print(spans.gather(np.arange(9, dtype="u1"), np.array([2]), np.array([5]))[0], spans.__file__)"""
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    printed = python("-c", script, PYTHONPATH=str(tmp_path), **homes)
    assert printed.startswith(f"[2 3 4] {package}")
