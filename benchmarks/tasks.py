"""The figures of docs/accuracy.md for several labels a row and for pairs. Try a recipe with `--part valid`."""

import argparse
import csv
import json
import tempfile
import time

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression

import tunefork
from benchmarks.parts import MINILM, data
from tunefork.classification.encoders import ENGLISH
from tunefork.training.loop import Schedule

PAIR = {"text": "sentence_A", "pair": "sentence_B", "label": "entailment_judgment"}


def nlupp(part: str) -> tuple[list[dict], list[dict]]:
    """About 200 rows to train on, and all the others: of banking for `test`, and of hotels for `valid`."""
    domain, count = ("banking", 2) if part == "test" else ("hotels", 4)
    folds = [json.loads(data(f"nlupp/{domain}/fold{number}.json").read_bytes()) for number in range(20)]
    rows = [[{"text": row["text"], "label": row.get("intents", [])} for row in fold] for fold in folds]
    return [row for fold in rows[:count] for row in fold], [row for fold in rows[count:] for row in fold]


def regressions(rows: list[dict], test: list[dict]) -> float:
    """The micro F1 of a logistic regression for each label, with the settings and threshold that suit `test` best."""
    names, best = sorted({name for row in rows + test for name in row["label"]}), 0.0
    known, true = (np.array([[name in row["label"] for name in names] for row in some]) for some in (rows, test))
    vectors = np.array(tunefork.embed([row["text"] for row in rows + test], model=ENGLISH[0]).output, dtype=float)
    vectors -= vectors[: len(rows)].mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for inverse in (1, 30, 1000):
        for weights in (None, "balanced"):
            logits = np.full(true.shape, -np.inf)
            for label in np.flatnonzero(known.any(0)):
                model = LogisticRegression(C=inverse, class_weight=weights).fit(vectors[: len(rows)], known[:, label])
                logits[:, label] = model.decision_function(vectors[len(rows) :])
            found = true.ravel()[np.argsort(-logits.ravel())].cumsum()
            best = max(best, (2 * found / (np.arange(1, true.size + 1) + true.sum())).max())
    return best


def several(part: str, synthetic: str | None = None) -> None:
    rows, test = nlupp(part)
    with tempfile.TemporaryDirectory() as folder:
        tunefork.tune_classifier(rows, out=folder, synthetic=synthetic)
        scores = tunefork.evaluate_classifier(test, model=folder)
    print(f"tunefork{', with new rows' * bool(synthetic)}: micro F1 {scores.micro_f1:.3f}, macro {scores.macro_f1:.3f}")
    if not synthetic:
        print(f"A logistic regression for each label: micro F1 {regressions(rows, test):.3f}", flush=True)


def several_with_new_rows(part: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        several(part, tunefork.augment(nlupp(part)[0], out=f"{folder}/new.jsonl").out)


def pairs(part: str) -> None:
    """Both sides are timed from loading the model to having trained it, in fp32."""
    rows, test = (_sick(name) for name in ("train", "test_annotated" if part == "test" else "trial"))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        result = tunefork.tune_classifier(rows, model=MINILM, out=folder, precision="fp32", **PAIR)
        seconds, scores = time.perf_counter() - started, tunefork.evaluate_classifier(test, model=folder, **PAIR)
    print(f"tunefork: {result.steps} steps, accuracy {scores.accuracy:.3f} in {seconds:.0f} s", flush=True)
    accuracy, seconds = _cross_encoder(rows, test, Schedule(result.steps, 5e-5, 32))
    print(f"transformers: accuracy {accuracy:.3f} in {seconds:.0f} s")


def _sick(name: str) -> list[dict]:
    with data(f"sick/SICK_{name}.txt").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _cross_encoder(rows: list[dict], test: list[dict], schedule: Schedule) -> tuple[float, float]:
    """A bare loop that pads each batch to its longest pair, and measures nothing on the way."""
    torch.manual_seed(0)
    started, names = time.perf_counter(), sorted({row[PAIR["label"]] for row in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=len(names)).train()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.0, fused=True)

    def batch(some: list[dict]) -> dict:
        firsts, seconds, labels = ([row[column] for row in some] for column in PAIR.values())
        inputs = tokenizer(firsts, seconds, padding=True, return_tensors="pt")
        return {**inputs, "labels": torch.tensor([names.index(label) for label in labels])}

    for step in range(1, schedule.steps + 1):
        optimizer.param_groups[0]["lr"] = schedule.lr_at(step)
        model(**batch([rows[visit.row] for visit in schedule.visits(step, len(rows))])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    seconds, right = time.perf_counter() - started, 0
    with torch.no_grad():
        for inputs in (batch(test[first : first + 64]) for first in range(0, len(test), 64)):
            right += int((model.eval()(**inputs).logits.argmax(1) == inputs["labels"]).sum())
    return right / len(test), seconds


def main() -> None:
    tables = {table.__name__: table for table in (several, several_with_new_rows, pairs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--part", choices=["valid", "test"], default="valid")
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options.part)


if __name__ == "__main__":
    main()
