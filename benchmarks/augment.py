"""The quality of `augment` at its default settings, on a seeded sample of SST-2's training sentences.

Fluency and labels are checked by models that take no part in the run: GPT-2 through plain `transformers`, and
BART-large-MNLI as a zero-shot judge. The judge's agreement with the real rows shows what it can reach.
"""

import argparse
import json
import math
import random
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import tunefork
from benchmarks.parts import DATA, DISTILGPT2, GPT2, JUDGE

SECOND_JUDGE = "facebook/bart-large-mnli"


def padded_batches(tokenizer, rows, size=32):
    """(row numbers, inputs), shortest first. A row is a text or a pair of texts."""
    order = sorted(range(len(rows)), key=lambda number: len(str(rows[number])))
    for first in range(0, len(order), size):
        numbers = order[first : first + size]
        yield numbers, tokenizer([rows[number] for number in numbers], padding=True, return_tensors="pt")


@torch.no_grad()
def perplexity(texts: list[str]) -> float:
    tokenizer, model = AutoTokenizer.from_pretrained(GPT2), AutoModelForCausalLM.from_pretrained(GPT2)
    tokenizer.pad_token = tokenizer.eos_token
    nats = tokens = 0
    for _, inputs in padded_batches(tokenizer, [tokenizer.bos_token + text for text in texts]):
        count = int(inputs["attention_mask"][:, 1:].sum())
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        nats, tokens = nats + float(model(**inputs, labels=labels).loss) * count, tokens + count
    return math.exp(nats / tokens)


@torch.no_grad()
def second_opinion(rows: list[dict]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(SECOND_JUDGE)
    model = AutoModelForSequenceClassification.from_pretrained(SECOND_JUDGE, dtype=torch.bfloat16)
    pairs = [(row["text"], f"This review is {word}.") for row in rows for word in ("negative", "positive")]
    entailment = torch.empty(len(pairs))
    for numbers, inputs in padded_batches(tokenizer, pairs):
        entailment[numbers] = model(**inputs).logits[:, model.config.label2id["entailment"]].float()
    return float((entailment.view(-1, 2).argmax(1) == torch.tensor([row["label"] for row in rows])).float().mean())


def describe(rows: list[dict]) -> dict[str, float]:
    texts = [row["text"] for row in rows]
    pairs = [pair for text in texts for pair in pairwise(text.lower().split())]
    return {
        "words": sum(len(text.split()) for text in texts) / len(texts),
        "distinct-2": len(set(pairs)) / len(pairs),
        "perplexity": perplexity(texts),
        "second judge": second_opinion(rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "sst2/stsa.binary.train")
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", default=DISTILGPT2)
    parser.add_argument("--keep", type=Path, help="a folder for the new rows and the report")
    options = parser.parse_args()
    lines = random.Random(options.seed).sample(options.data.read_text(encoding="utf-8").splitlines(), options.rows)
    real = [{"text": line[2:], "label": int(line[0])} for line in lines]
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.keep or Path(scratch)) / "new.jsonl"
        started = time.perf_counter()
        result = tunefork.augment(real, out=out, classifier=JUDGE, model=options.model, seed=options.seed)
        minutes = (time.perf_counter() - started) / 60
        new = [json.loads(line) for line in out.read_text(encoding="utf-8").splitlines()]
    print(f"{result.rows} rows from {result.sampled} samples in {minutes:.1f} minutes (target: at most 15)")
    print(
        f"unfiltered held-out agreement: {result.before.agreement:.3f} to {result.after.agreement:.3f} (at least 0.90)"
    )
    targets = {
        "words": "at least 0.75",
        "distinct-2": "at least 0.9",
        "perplexity": "at most 2",
        "second judge": "none",
    }
    of_real, of_new = describe(real[: len(new)]), describe(new)
    for name, target in targets.items():
        ratio = of_new[name] / of_real[name]
        print(f"{name}: real {of_real[name]:.3f}, new {of_new[name]:.3f}, ratio {ratio:.2f} (target: {target})")


if __name__ == "__main__":
    main()
