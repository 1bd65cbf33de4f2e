"""The quality of the rows of `augment`, at its default settings, on ten close labels of Banking77.

Labels are checked by a classifier that takes no part in the run: a regression on MiniLM's vectors of all of Banking77's
training rows for those labels. Its accuracy on the real test rows shows what it can reach.
"""

import argparse
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression

import tunefork
from benchmarks.parts import MINILM, Rows, intents_file, texts

PER_ROW, READ_ROWS = 4, 40


def repeats_a_word(text: str) -> bool:
    words = [word for word in re.findall(r"[a-z]{2,}", text.lower()) if word not in ENGLISH_STOP_WORDS]
    return len(set(words)) < len(words)


def compare(real: Rows, new: Rows) -> None:
    def vectors(rows: Rows):
        return tunefork.embed(texts(rows), model=MINILM).output

    def labels(rows: Rows) -> list[str]:
        return [row["label"] for row in rows]

    every = [row for row in intents_file("banking77/train") if row["label"] in set(labels(real))]
    second = LogisticRegression(C=30, max_iter=1000).fit(vectors(every), labels(every))
    print("| | Right | Repeat a word | Words: mean | Words: deviation |\n|---|---|---|---|---|")
    for name, rows in {"Real rows": real, "Real test rows": intents_file("transfers/test"), "New rows": new}.items():
        right, repeats = second.score(vectors(rows), labels(rows)), statistics.fmean(map(repeats_a_word, texts(rows)))
        words = [len(text.split()) for text in texts(rows)]
        print(
            f"| {name} | {right:.3f} | {repeats:.3f} | {statistics.fmean(words):.1f} | {statistics.stdev(words):.1f} |"
        )
    print("Targets: at least 0.93 right, repeats at most 0.07 above the real rows', and 30 of these natural and right.")
    for row in random.Random(0).sample(new, READ_ROWS):
        print(f"{row['label']}: {row['text']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, help="a TOML file of options for augment")
    parser.add_argument("--keep", type=Path, help="a folder for the new rows and the report")
    options, real = parser.parse_args(), intents_file("transfers/train")
    with tempfile.TemporaryDirectory() as scratch:
        started, out = time.perf_counter(), (options.keep or Path(scratch)) / "new.csv"
        result = tunefork.augment(real, out=out, per_row=PER_ROW, config=options.config, resume=True)
        minutes = (time.perf_counter() - started) / 60
        new = [row for batch in tunefork.read_batches(out) for row in batch.to_pylist()]
    print(f"{result.rows} of {PER_ROW * len(real)} rows from {result.sampled} samples in {minutes:.1f} minutes")
    print(f"{result.steps} steps took the share that passes from {result.before.kept:.3f} to {result.after.kept:.3f}")
    print("Targets: 95 % of the rows, 15 minutes, and a share that rises by a third.")
    compare(real, new)


if __name__ == "__main__":
    main()
