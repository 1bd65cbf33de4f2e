"""Time tunefork beside its peers on the CPU, and rewrite the tables and the chart in the docs.

Each benchmark's result is saved as it ends, and those that are not run keep theirs. bf16 runs where the CPU has it.
"""

import argparse
import importlib.util
import sys
import time
import traceback
from pathlib import Path

from benchmarks import pages, results
from benchmarks.parts import data
from benchmarks.suite import BENCHMARKS, in_own_process, run

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(BENCHMARKS)}")
    parser.add_argument("--tiny", action="store_true", help="only check that they run, on tiny sizes; write nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    data()  # fail now, and not once in each benchmark
    if importlib.util.find_spec("trl") is None:
        parser.error("the peers are not installed here; run `make peers`, and use .venv-peers/bin/python")

    failed = []
    for name in options.names or BENCHMARKS:
        started = time.perf_counter()
        try:
            result = in_own_process(run, name, options.tiny)
        except Exception:  # the others are still worth having
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"\n{name}, in {time.perf_counter() - started:.0f} s:\n{pages.table(result.rows)}\n", flush=True)
        print(*pages.targets(result.rows), sep="\n", flush=True)
        if not options.tiny:
            found = results.read(ROOT / pages.RESULTS) | {name: result}
            pages.rewrite(ROOT, {known: found[known] for known in BENCHMARKS if known in found})
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
