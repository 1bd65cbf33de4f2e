"""Whether `augment` and then `tune classifier --synthetic` beat the same classifier without new rows.

Work on the recipe with `--part valid`, and report `--part test`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import tunefork
from benchmarks.parts import DATA_SETS, MINILM, Rows, draw, intents_file

CASES = {  # the data, its real rows a label, and --per-row
    "banking77": ("banking77", 5, 4),
    "hwu64": ("hwu64", 5, 4),
    "trec": ("trec", 100, 1),
}


def rows_of(name: str, per_label: int, part: str) -> tuple[Rows, Rows]:
    """To train on, and to measure on."""
    if name not in DATA_SETS:
        return intents_file(f"{name}/train_{per_label}"), intents_file(f"{name}/{part}")
    training, valid, test = DATA_SETS[name]()
    return draw(training, per_label, seed=1), test if part == "test" else valid


def accuracy(real: Rows, measured: Rows, **options) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tunefork.tune_classifier(real, out=folder, **options)
        return 100 * tunefork.evaluate_classifier(measured, model=folder).accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["valid", "test"], default="valid")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder for the new rows, which a later call uses again")
    options = parser.parse_args()
    print(
        "| Data | Rows a label | New rows | Encoder | Without | With | CPU minutes to write | To train |\n" + "|---" * 8
    )
    for name, per_label, per_row in (CASES[case] for case in options.cases):
        real, measured = rows_of(name, per_label, options.part)
        with tempfile.TemporaryDirectory() as scratch:
            started, out = time.process_time(), (options.keep or Path(scratch)) / f"{name}.csv"
            written = tunefork.augment(real, out=out, per_row=per_row, resume=True).rows
            writing = (time.process_time() - started) / 60
            for encoder, model in {"default": None, "MiniLM": MINILM}.items():
                without, started = accuracy(real, measured, model=model), time.process_time()
                helped = accuracy(real, measured, model=model, synthetic=out)
                figures = f"{without:.1f} | {helped:.1f} | {writing:.0f} | {(time.process_time() - started) / 60:.0f}"
                print(f"| {name} | {per_label} | {written:,} | {encoder} | {figures} |", flush=True)
    print(
        "Targets: on the two sets of intents, +1.5 on average with the default and +2.5 with MiniLM; no loss on TREC."
    )


if __name__ == "__main__":
    main()
