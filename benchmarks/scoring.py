"""Scoring and filling beside minicons and `transformers`, and the accuracy figures of docs/score.md.

Name the parts to run. `blimp` and `wikitext` take about ten minutes each on two cores, so they run only when named.
"""

import argparse
import functools
import itertools
import json
import math
import random
import re
import statistics
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers
from minicons import scorer

import tunefork
from tunefork.models import onednn

MASKED, CAUSAL = "FacebookAI/roberta-base", "openai-community/gpt2"
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
PLL_TARGETS, CAUSAL_TARGET, FILL_TARGET, MOST_EXTRA_BYTES = {"fp32": 2.2, "bf16": 1.8}, 1.5, 1.5, 1e9
PUBLISHED_BLIMP = {"pll": 0.854, "pll-word": 0.867}


def sentences(data, count):
    lines = (data / "sst2" / "stsa.binary.dev").read_text(encoding="utf-8").splitlines()
    return [line.partition(" ")[2] for line in random.Random(0).sample(lines, count)]


def wikitext(data, split):
    return (data / "wikitext2" / f"wiki.{split}.raw").read_text(encoding="utf-8")


def timed(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def verdict(met):
    return "met" if met else "MISSED"


def loaded(auto_class, name, dtype=torch.float32):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.batch_encode_plus = tokenizer.__call__  # minicons needs it, and transformers 5 has dropped it
    return auto_class.from_pretrained(name, dtype=dtype).eval(), tokenizer


def logprobs(texts, **options):
    return np.array([row["logprob"] for row in tunefork.score(texts, device="cpu", **options).output])


def peer_logprobs(peer, texts, batch_size, **options):
    """minicons at its best: the texts are sorted by length, so that its batches hold little padding."""
    order = sorted(range(len(texts)), key=lambda number: len(peer.tokenizer(texts[number])["input_ids"]))
    found = np.empty(len(texts))
    for start in range(0, len(texts), batch_size):
        numbers = order[start : start + batch_size]
        batch = [texts[number] for number in numbers]
        found[numbers] = peer.sequence_score(batch, reduction=lambda values: values.float().sum().item(), **options)
    return found


def race(title, ours, peer, batch_sizes, target, rounds=3):
    """Both sides in turn; each gets its best round, and the peer its best batch size. Returns both sides' scores."""
    our_best, peer_best = math.inf, dict.fromkeys(batch_sizes, math.inf)
    for _ in range(rounds):
        for size in list(peer_best):
            seconds, expected = timed(functools.partial(peer, size))
            peer_best[size] = min(peer_best[size], seconds)
        seconds, found = timed(ours)
        our_best = min(our_best, seconds)
        print(f"  minicons by batch size: { ({size: round(value, 1) for size, value in peer_best.items()}) }")
        peer_best = dict([min(peer_best.items(), key=lambda item: item[1])])
    ((size, seconds),) = peer_best.items()
    print(
        f"{title}: minicons {seconds:.1f} s at batch size {size}, tunefork {our_best:.1f} s, {seconds / our_best:.2f}x "
        f"(target {target}: {verdict(seconds / our_best >= target)}); gap {abs(found - expected).max():.5f} nats"
    )
    return found, expected


def product_seconds(config, lengths, dtype):
    """What the linear layers of `pll` alone would take, at the rate that their shapes now reach from the cache."""
    width, inner = config.hidden_size, config.intermediate_size
    shapes = [(width, width)] * 4 + [(inner, width), (width, inner)]
    jobs = [(torch.randn(1024, size).to(dtype), onednn.pack(torch.randn(out, size).to(dtype))) for out, size in shapes]
    layer = sum(out * size for out, size in shapes)
    seconds = statistics.mean(timed(lambda: [onednn.linear(*job) for job in jobs])[0] for _ in range(60))
    targets, tokens = sum(n - 2 for n in lengths), sum(n * (n - 2) for n in lengths)
    last_projections = 3 * width * width  # the rest of the last layer, and the head, run only at the masks
    every_token = (config.num_hidden_layers - 1) * layer + last_projections
    each_target = layer - last_projections + width * (width + config.vocab_size)
    return (tokens * every_token + targets * each_target) * seconds / (1024 * layer)


def pll(data, precision):
    texts = sentences(data, 60 if precision == "bf16" else 30)  # minicons takes about half a minute either way
    model, tokenizer = loaded(transformers.AutoModelForMaskedLM, MASKED)
    peer_model, _ = loaded(transformers.AutoModelForMaskedLM, MASKED, DTYPES[precision])
    peer = functools.partial(peer_logprobs, scorer.MaskedLMScorer(peer_model, "cpu", tokenizer=tokenizer), texts)
    ours = functools.partial(logprobs, texts, model=model, tokenizer=tokenizer, precision=precision)
    exact = ours(precision="fp32") if precision == "bf16" else ours(limit=1)  # which also warms up
    found, expected = race(f"pll, {precision}", ours, peer, (1, 2, 4), PLL_TARGETS[precision])
    if precision == "bf16":
        for name, values in (("tunefork", found), ("minicons", expected)):
            drift = math.expm1((exact - values).sum() / sum(len(tokenizer.tokenize(text)) for text in texts))
            errors = abs(values - exact)
            print(
                f"  {name} against fp32: {errors.mean():.3f} nats a sentence, at most {errors.max():.3f}; {drift:+.2%}"
            )


def limit(data):
    """A shared machine's speed drifts, so the bare products are timed just before and after each round."""
    texts = sentences(data, 20)
    model, tokenizer = loaded(transformers.AutoModelForMaskedLM, MASKED)
    lengths = [len(ids) for ids in tokenizer(texts)["input_ids"]]
    for precision, dtype in DTYPES.items():
        ours = functools.partial(logprobs, texts, model=model, tokenizer=tokenizer, precision=precision)
        bare, shares = product_seconds(model.config, lengths, dtype), []
        for _ in range(3):
            seconds, before = timed(ours)[0], bare
            bare = product_seconds(model.config, lengths, dtype)
            shares.append((before + bare) / 2 / seconds)
        print(f"pll, {precision}: {statistics.median(shares):.0%} of the matrix-product limit", np.round(shares, 2))


def causal(data):
    texts = sentences(data, 400)
    model, tokenizer = loaded(transformers.AutoModelForCausalLM, CAUSAL)
    peer = scorer.IncrementalLMScorer(model, "cpu", tokenizer=transformers.AutoTokenizer.from_pretrained(CAUSAL))
    ours = functools.partial(logprobs, texts, model=model, tokenizer=tokenizer)
    ours(limit=1)
    race(
        "causal, fp32", ours, functools.partial(peer_logprobs, peer, texts, bos_token=True), (8, 32, 64), CAUSAL_TARGET
    )


def fill(data, calls=1000):
    model, tokenizer = loaded(transformers.AutoModelForMaskedLM, MASKED)
    files = sorted((data / "blimp" / "data").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    texts = [row["sentence_good"].rpartition(" ")[0] + " <mask>." for row in random.Random(0).sample(rows, calls)]

    @torch.inference_mode()
    def by_transformers(text):
        inputs = tokenizer(text, return_tensors="pt")
        logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
        return [tokenizer.decode(token) for token in logits.log_softmax(-1).topk(5).indices[0]]

    jobs = {
        "transformers": by_transformers,
        "tunefork, a loaded model": lambda text: tunefork.fill(text, model=model, tokenizer=tokenizer, device="cpu"),
        "tunefork, by name": lambda text: tunefork.fill(text, model=MASKED, device="cpu"),
    }
    seconds = dict.fromkeys(jobs, 0.0)
    for text, (name, job) in itertools.product(texts, jobs.items()):
        seconds[name] += timed(functools.partial(job, text))[0]
    for name, total in seconds.items():
        ratio = seconds["transformers"] / total
        target = (
            "" if name == "transformers" else f", {ratio:.2f}x (target {FILL_TARGET}: {verdict(ratio >= FILL_TARGET)})"
        )
        print(f"fill, {name}: {1000 * total / calls:.1f} ms a call{target}")


def memory(data):
    """Run it in a process of its own: memory that an earlier part has freed would hide some of the growth."""
    model, tokenizer = loaded(transformers.AutoModelForMaskedLM, MASKED)
    ids = tokenizer(wikitext(data, "valid")[:5000], truncation=True, max_length=512)["input_ids"]
    sum(parameter.sum().item() for parameter in model.parameters())  # the weights are mapped, and count once read
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds, result = timed(lambda: tunefork.score([ids], model=model, tokenizer=tokenizer, device="cpu"))
    finished.set()
    extra = max(sizes) - sizes[0]
    print(f"pll on {result.tokens} + 2 tokens: {seconds:.0f} s, {extra / 1e9:.2f} GB beyond the model", end=" ")
    print(f"(target {MOST_EXTRA_BYTES / 1e9:g}: {verdict(extra <= MOST_EXTRA_BYTES)})")


def cover(data):
    model, tokenizer = loaded(transformers.AutoModelForMaskedLM, MASKED)
    paragraphs = [line.strip() for line in wikitext(data, "valid").splitlines() if 400 <= len(line) <= 560]
    for name, texts in (("sentences", sentences(data, 60)), ("paragraphs", random.Random(0).sample(paragraphs, 10))):
        runs = {"pll": {}} | {f"cover, {n} passes": {"method": "cover", "passes": n} for n in (4, 7, 16)}
        exact = None
        for title, options in runs.items():
            job = functools.partial(tunefork.score, texts, model=model, tokenizer=tokenizer, device="cpu", **options)
            seconds, result = timed(job)
            means = [row["logprob"] / row["tokens"] for row in result.output]
            exact = exact or means
            print(
                f"{len(texts)} {name}, {result.tokens} tokens, {title}: perplexity {result.perplexity:.3f}, "
                f"correlation by row {np.corrcoef(means, exact)[0, 1]:.3f}, {seconds:.1f} s"
            )


def blimp(data):
    for method, published in PUBLISHED_BLIMP.items():
        result = tunefork.evaluate_pairs(data / "blimp" / "data", model=MASKED, method=method, precision="bf16")
        print(f"BLiMP, {method}: {result.accuracy:.2%} (published {published:.1%}:", end=" ")
        print(f"{verdict(abs(result.accuracy - published) <= 0.015)})")


def wikitext_perplexity(data):
    articles = re.split(r"(?<=\n \n)(?= = [^=\n]+ = \n \n)", wikitext(data, "test"))
    print(tunefork.score(articles, model=CAUSAL))


PARTS = {
    "memory": memory,
    "pll-fp32": functools.partial(pll, precision="fp32"),
    "pll-bf16": functools.partial(pll, precision="bf16"),
    "limit": limit,
    "causal": causal,
    "fill": fill,
    "cover": cover,
    "blimp": blimp,
    "wikitext": wikitext_perplexity,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    transformers.logging.disable_progress_bar()
    for part in arguments.parts or list(PARTS)[:-2]:
        PARTS[part](arguments.data)
