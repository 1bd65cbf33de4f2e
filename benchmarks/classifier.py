"""The accuracy of `tune classifier`, with default settings, on the final parts of SST-2, TREC and AG News."""

import argparse
import tempfile
import time

import tunefork
from benchmarks.parts import DATA_SETS, draw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    parser.add_argument("--rows", nargs="+", type=int, default=[20, 10_000], help="the most of each label")
    options = parser.parse_args()
    print("| Data | Rows | Steps | Accuracy | Macro F1 | CPU seconds |\n|---|---|---|---|---|---|")
    for per_label in options.rows:
        for name in options.data:
            training, _, final = DATA_SETS[name]()
            rows = draw(training, per_label, seed=1)
            with tempfile.TemporaryDirectory() as folder:
                started = time.process_time()
                steps = tunefork.tune_classifier(rows, out=folder).steps
                seconds = time.process_time() - started
                scores = tunefork.evaluate_classifier(final, model=folder)
            figures = f"{scores.accuracy:.3f} | {scores.macro_f1:.3f} | {seconds:.0f}"
            print(f"| {name} | {len(rows):,} | {steps} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
