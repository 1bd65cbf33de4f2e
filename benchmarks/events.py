"""The accuracy of `tune events` with default settings, on the development set of a corpus. It takes many minutes."""

import argparse
import tempfile
import time
from pathlib import Path

import tunefork
from benchmarks.parts import event_corpus
from tunefork.api.events import DEFAULT_ENCODER

F1_TARGETS, MOST_MINUTES = {"ge11": 0.63, "mlee": 0.57}, 30


def accuracy(corpus, model, out):
    start = time.perf_counter()
    tuned = tunefork.tune_events(event_corpus(corpus, "train"), model=model, out=out / "model")
    minutes = (time.perf_counter() - start) / 60
    print(f"{corpus}, {model}: {minutes:.1f} minutes, held-out F1 {tuned.pretrained_f1:.3f}")

    dev = event_corpus(corpus, "dev")
    for name, find_entities in (("given", False), ("found", True)):
        tunefork.extract(dev, model=out / "model", find_entities=find_entities, out=out / name)
        approximate, strict = (
            tunefork.evaluate_events(out / name, gold=dev, mode=mode, task1=corpus == "ge11")
            for mode in ("approximate", "strict")
        )
        modifiers = "".join(f", {kind} {score.f1:.3f}" for kind, score in approximate.modifiers.items())
        print(
            f"  entities {name}: F1 {approximate.f1:.3f} (precision {approximate.precision:.3f}, "
            f"recall {approximate.recall:.3f}), strict {strict.f1:.3f}{modifiers}",
            flush=True,
        )
        if model == DEFAULT_ENCODER and not find_entities:
            is_met = approximate.f1 >= F1_TARGETS[corpus] and minutes <= MOST_MINUTES
            print(f"  target {F1_TARGETS[corpus]} in {MOST_MINUTES} minutes: {'met' if is_met else 'MISSED'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=list(F1_TARGETS))
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--out", type=Path, help="where to keep the trained model and its events")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(options.corpus, options.model, options.out or Path(scratch))
