"""`embed` and a contrastive step beside `sentence-transformers`, on distinct STS-B sentences drawn at random.

`embed`: texts to an array, with the model already loaded. The peer gets the best of several batch sizes, and each side
the better of two rounds.

`step`: both sides train every weight on the same batches, with dropout, mean pooling, the N x N loss, clipping and
fused AdamW. The peer's model and loss run in a bare loop, without its trainer. Tokenizing is timed on neither side.
"""

import argparse
import csv
import json
import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import tunefork
from tunefork.training.loop import Schedule

EMBEDDER, EMBED_TARGET, PEER_BATCH_SIZES = "sentence-transformers/all-MiniLM-L6-v2", 1.4, (16, 32, 64)
TUNED, STEP_TARGET, BATCH_SIZE, LR = "distilbert/distilbert-base-uncased", 2.5, 64, 5e-5


def draw(data: Path, count: int) -> list[str]:
    with (data / "stsb/stsb-en-train.csv").open(encoding="utf-8", newline="") as file:
        return random.Random(0).sample(sorted({text for row in csv.reader(file) for text in row[:2]}), count)


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def compare_embed(texts: list[str], precision: str, folder: str) -> None:
    peer = SentenceTransformer(EMBEDDER, device="cpu")
    peer.save(folder, create_model_card=False)
    if precision == "bf16":
        peer.bfloat16()
    model, tokenizer = transformers.AutoModel.from_pretrained(folder), peer.tokenizer
    embed = partial(tunefork.embed, model=model, tokenizer=tokenizer, device="cpu", precision=precision)
    peer.encode(texts[:64]), embed(texts[:64])

    ours, found = timed(lambda: embed(texts).output)
    tried = {size: timed(partial(peer.encode, texts, batch_size=size))[0] for size in PEER_BATCH_SIZES}
    best = min(tried, key=tried.get)
    ours = min(ours, timed(lambda: embed(texts))[0])
    again, expected = timed(partial(peer.encode, texts, batch_size=best))
    theirs = min(tried[best], again)
    print(
        f"{precision}, embed {len(texts):,} sentences: sentence-transformers {theirs:.2f} s in batches of {best}, "
        f"tunefork {ours:.2f} s, {theirs / ours:.2f} times as fast (target: {EMBED_TARGET}). "
        f"No value differs by more than {np.abs(found - expected).max():.1e}",
        flush=True,
    )


def peer_steps(batches: list[list[str]], precision: str) -> list[float]:
    model = SentenceTransformer(TUNED, device="cpu").train()
    loss = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=0.0, fused=True)

    def step(views) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            value = loss(views, None)
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return [timed(partial(step, [model.preprocess(batch), model.preprocess(batch)]))[0] for batch in batches]


def compare_step(texts: list[str], precision: str, folder: str) -> None:
    schedule = Schedule(len(texts) // BATCH_SIZE, LR, BATCH_SIZE)
    batches = [[texts[row] for row, _ in schedule.visits(step + 1, len(texts))] for step in range(schedule.steps)]
    batches[0] = batches[0][:8]  # the first step only warms up
    theirs = statistics.fmean(peer_steps(batches, precision)[1:])

    options = {"batch_size": BATCH_SIZE, "lr": LR, "loss": "nxn", "train_embeddings": True}
    tunefork.tune_contrastive(texts, model=TUNED, out=folder, device="cpu", precision=precision, **options)
    steps = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    ours = statistics.fmean(json.loads(line)["seconds"] for line in steps[1:])

    tokenizer = transformers.AutoTokenizer.from_pretrained(TUNED)
    real = np.concatenate([np.ravel(tokenizer(batch, padding=True)["attention_mask"]) for batch in batches[1:]])
    print(
        f"{precision}, a step on {BATCH_SIZE} sentences, padded by the peer to {1 / real.mean():.2f} times their size: "
        f"sentence-transformers {theirs:.2f} s, tunefork {ours:.2f} s, "
        f"{theirs / ours:.2f} times as fast (target: {STEP_TARGET})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", nargs="+", choices=["embed", "step"], default=["embed", "step"])
    parser.add_argument("--sentences", type=int, default=1200, help="to embed")
    parser.add_argument("--steps", type=int, default=4, help="the first is left out")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    works = {"embed": (compare_embed, options.sentences), "step": (compare_step, options.steps * BATCH_SIZE)}
    for compare, count in map(works.get, options.work):
        with tempfile.TemporaryDirectory() as folder:
            compare(draw(options.data, count), options.precision, folder)


if __name__ == "__main__":
    main()
