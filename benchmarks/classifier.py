"""The classifiers of docs/accuracy.md, with default settings. Try a recipe with `--part valid`, never on `test`."""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import tunefork
from benchmarks.parts import DATA_SETS, MINILM, Rows, draw, intents_file, texts
from tunefork.augmentation.trial import swap_and_drop

INTENTS = ("banking77", "hwu64")


@contextmanager
def trained(rows: Rows, **options) -> Iterator:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        yield tunefork.tune_classifier(rows, out=folder, **options), time.perf_counter() - started


def report(name: str, rows: Rows, test: Rows, **options) -> None:
    with trained(rows, **options) as (result, seconds):
        scores = tunefork.evaluate_classifier(test, model=result.out)
    interval = " to ".join(f"{100 * end:.1f}" for end in result.interval)
    figures = f"{100 * scores.accuracy:.1f} | {interval} | {scores.calibration_error:.3f}"
    print(f"| {name} | {len(rows):,} | {result.steps} | {figures} | {seconds:.0f} s |", flush=True)


def intents(part: str) -> None:
    for name in INTENTS:
        for count in (5, 10):
            report(name, intents_file(f"{name}/train_{count}"), intents_file(f"{name}/{part}"))


def others(part: str) -> None:
    for count in (20, 100):
        for name, parts in DATA_SETS.items():
            training, valid, test = parts()
            report(name, draw(training, count, seed=1), test if part == "test" else valid)


def unlabelled(part: str) -> None:
    """2,000 texts of the full training file, and the same with a third of them from the other data set."""
    for name, other in (INTENTS, INTENTS[::-1]):
        rows, test, rng = intents_file(f"{name}/train_5"), intents_file(f"{name}/{part}"), random.Random(0)
        own = rng.sample(sorted({*texts(intents_file(f"{name}/train"))} - {*texts(rows), *texts(test)}), 2000)
        report(f"{name}, unlabelled", rows, test, unlabelled=own)
        mixed = own[:1333] + rng.sample(texts(intents_file(f"{other}/train")), 667)
        report(f"{name}, a third of no label", rows, test, unlabelled=mixed)


def off_topic(part: str) -> None:
    rows = intents_file("transfers/train")
    banking = [row for row in intents_file(f"banking77/{part}") if row["label"] not in {row["label"] for row in rows}]
    with trained(rows) as (result, _):
        for name, some in [
            ("Its own", intents_file(f"transfers/{part}")),
            ("HWU64", intents_file(f"hwu64/{part}")),
            ("Banking", banking),
        ]:
            marked = tunefork.classify(texts(some), model=result.out).off_topic
            print(f"| {name} | {len(some):,} | {marked / len(some):.1%} |", flush=True)


def intervals(part: str) -> None:
    """Ten draws of eight rows a label of `transfers`, alone and with four edited copies of each, a fifth wrong."""
    test = intents_file(f"transfers/{part}")
    labels = sorted({row["label"] for row in test})
    pool = [row for row in intents_file("banking77/train") if row["label"] in labels and row not in test]
    for seed in range(10):
        rows, rng = draw(pool, 8, seed), random.Random(seed)
        copies = [
            {"text": swap_and_drop(row["text"], rng), "label": row["label"]}
            | ({"label": rng.choice([one for one in labels if one != row["label"]])} if rng.random() < 0.2 else {})
            for row in rows * 4
        ]
        report(f"draw {seed}", rows, test, model=MINILM)
        report(f"draw {seed}, synthetic", rows, test, model=MINILM, synthetic=copies)


def setfit(part: str) -> None:
    """Needs `make peers`. Both sides get the same encoder and rows and their default settings, loading included."""
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    training, valid, test = DATA_SETS["trec"]()
    tasks = {
        "transfers": (intents_file("transfers/train"), intents_file(f"transfers/{part}")),
        "trec": (draw(training, 8, seed=1), test if part == "test" else valid),
    }
    for name, (rows, test) in tasks.items():
        with tempfile.TemporaryDirectory() as folder:
            started, model = time.perf_counter(), SetFitModel.from_pretrained(MINILM)
            arguments = TrainingArguments(output_dir=folder, report_to="none", save_strategy="no")
            Trainer(model, arguments, datasets.Dataset.from_list(rows)).train()
            seconds = time.perf_counter() - started
        right = sum(said == row["label"] for said, row in zip(model.predict(texts(test)), test, strict=True))
        print(f"| {name}, SetFit | {len(rows):,} | | {100 * right / len(test):.1f} | | | {seconds:.0f} s |")
        report(name, rows, test, model=MINILM)


def main() -> None:
    tables = {table.__name__: table for table in (intents, others, unlabelled, off_topic, intervals, setfit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--part", choices=["valid", "test"], default="valid")
    options = parser.parse_args()
    print("| Data | Rows | Steps | Accuracy | Reported interval | Calibration error | Training |")
    for name in options.tables:
        tables[name](options.part)


if __name__ == "__main__":
    main()
