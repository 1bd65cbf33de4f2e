"""Tune on CoSQA's pairs of a web query and a function, and measure MRR on functions that training never saw.

The three files overlap, so their true pairs are pooled and split by function. The code is `code_tokens`, which leaves
out the docstring. No held-out query is trained on either.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import tunefork
from benchmarks.parts import DISTILBERT, MINILM, data

RECIPES = {  # the model, where texts are cut, and the options that differ from the defaults
    "distilbert": (DISTILBERT, 64, {"steps": 10, "batch_size": 32, "lr": 1e-4}),
    "minilm": (MINILM, 128, {}),
}


def split(folder: Path, held_out: int) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    rows = (row for file in folder.glob("*.json") for row in json.loads(file.read_text(encoding="utf-8")))
    pairs = sorted({(row["doc"], row["code_tokens"]) for row in rows if row["label"] == 1})
    functions = set(random.Random(0).sample(sorted({code for _, code in pairs}), held_out))
    queries = {query for query, code in pairs if code in functions}
    return (
        [{"query": query, "code": code} for query, code in pairs if query not in queries],
        [{"query": query, "code": code} for query, code in pairs if code in functions],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=RECIPES, default="distilbert")
    parser.add_argument("--held-out", type=int, default=350, help="functions")
    options = parser.parse_args()
    training, held_out = split(data("cosqa"), options.held_out)
    start, length, recipe = RECIPES[options.recipe]
    with tempfile.TemporaryDirectory() as folder:
        tuned = tunefork.tune_contrastive(training, model=start, pair="code", max_length=length, out=folder, **recipe)
        print(f"{tuned.steps} steps of {tuned.seconds_per_step:.1f} s, drawn from {tuned.rows} pairs")
        for name, model in (("before", start), ("after", folder)):
            found = tunefork.evaluate_retrieval(held_out, model=model, max_length=length)
            print(
                f"{name}: MRR {found.mrr:.3f} ({found.interval[0]:.3f} to {found.interval[1]:.3f}), "
                f"recall at 1 {found.recall[1]:.3f}, at 10 {found.recall[10]:.3f}; "
                f"{found.queries} queries, {found.documents} functions",
                flush=True,
            )


if __name__ == "__main__":
    main()
