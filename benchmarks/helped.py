"""Whether the rows of `augment`, with no classifier given, help a small classifier on SST-2, TREC and AG News.

Work on the recipe with `--part development`, and report `--part final`, which also draws other training rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import tunefork
from benchmarks.parts import DATA_SETS, draw

OPTIONS = {20: {"per_row": 4}, 100: {"per_row": 1, "steps": 20}}  # by real rows a label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["development", "final"], default="development")
    parser.add_argument("--data", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    parser.add_argument("--rows", nargs="+", type=int, choices=list(OPTIONS), default=list(OPTIONS))
    parser.add_argument("--config", type=Path, help="a TOML file of options for augment")
    parser.add_argument("--keep", type=Path, help="a folder for the new rows and the reports")
    options = parser.parse_args()
    is_final = options.part == "final"
    print("| Data | Rows a label | Judge | Classifier | Real | Repeated | Edited | New | Over the better baseline |")
    print("|---|---|---|---|---|---|---|---|---|")
    for per_label in options.rows:
        for name in options.data:
            training, development, final = DATA_SETS[name]()
            with tempfile.TemporaryDirectory() as scratch:
                started = time.process_time()
                result = tunefork.augment(
                    draw(training, per_label, seed=int(is_final)),
                    out=(options.keep or Path(scratch)) / f"{name}-{per_label}.csv",
                    eval=final if is_final else development,
                    config=options.config,
                    resume=True,
                    **OPTIONS[per_label],
                )
            for kind, verdict in result.eval.classifiers.items():
                scores = " | ".join(f"{100 * score.value:.1f}" for score in verdict.scores.values())
                gain = min(verdict.gains["repeated"], verdict.gains["edited"], key=lambda gain: gain.value)
                low, high = (100 * end for end in gain.interval)
                judge, least = (
                    f"{100 * result.judge.accuracy:.0f}",
                    f"{100 * gain.value:+.1f} ({low:+.1f} to {high:+.1f})",
                )
                print(f"| {name} | {per_label} | {judge} | {kind} | {scores} | {least} |")
            minutes = (time.process_time() - started) / 60
            print(
                f"  {result.rows} rows of {result.sampled} samples, {minutes:.1f} CPU minutes (aim: +3 at 20)",
                flush=True,
            )


if __name__ == "__main__":
    main()
