"""A command line in a process of its own, under a cap on memory."""

import os
import subprocess
import sys

import pytest

MOST_BYTES = 600 * 2**20
_PROGRAM = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({MOST_BYTES}, {MOST_BYTES}))
from tunefork.cli.main import main
raise SystemExit(main())
"""


def capped(*words):
    """The exit code, and all that was printed."""
    if sys.platform != "linux":
        pytest.skip("only Linux holds a process to the cap")
    few_threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", _PROGRAM, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | few_threads, check=False)
    return done.returncode, done.stdout + done.stderr
