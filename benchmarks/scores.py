"""Scores beside published ones, `cover` beside `pll`, and the memory of `pll`. Each takes minutes, or hours."""

import argparse
import re
import threading

import numpy as np
import psutil
import transformers

import tunefork
from benchmarks import parts
from benchmarks.inference import loaded
from benchmarks.timing import timed

PUBLISHED_BLIMP = {"pll": 0.854, "pll-word": 0.867}


def masked_model() -> dict:
    model = loaded(transformers.AutoModelForMaskedLM, parts.ROBERTA)
    return {"model": model, "tokenizer": transformers.AutoTokenizer.from_pretrained(parts.ROBERTA), "device": "cpu"}


def memory() -> None:
    masked = masked_model()
    ids = masked["tokenizer"].encode(parts.wikitext("valid")[:5000], truncation=True, max_length=512)
    sum(weight.sum().item() for weight in masked["model"].parameters())  # they are mapped, and count once read
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds, _, result = timed(tunefork.score, [ids], **masked)
    finished.set()
    extra = (max(sizes) - sizes[0]) / 1e9
    print(f"pll on {result.tokens} + 2 tokens: {seconds:.0f} s, {extra:.2f} GB beyond the model (target: 1)")


def cover() -> None:
    masked = masked_model()
    for name, texts in (("sentences", parts.texts(parts.sentences(60))), ("paragraphs", parts.paragraphs(10))):
        runs = {"pll": {}} | {f"cover, {n} passes": {"method": "cover", "passes": n} for n in (4, 7, 16)}
        exact = None
        for title, options in runs.items():
            seconds, _, result = timed(tunefork.score, texts, **masked, **options)
            means = [row["logprob"] / row["tokens"] for row in result.output]
            exact = exact or means
            print(
                f"{len(texts)} {name}, {result.tokens} tokens, {title}: perplexity {result.perplexity:.3f}, "
                f"correlation by row {np.corrcoef(means, exact)[0, 1]:.3f}, {seconds:.1f} s"
            )


def blimp() -> None:
    for method, published in PUBLISHED_BLIMP.items():
        result = tunefork.evaluate_pairs(parts.data("blimp/data"), model=parts.ROBERTA, method=method, precision="auto")
        print(f"BLiMP, {method}: {result.accuracy:.2%} (published {published:.1%}; target: within 1.5 points)")


def wikitext() -> None:
    articles = re.split(r"(?<=\n \n)(?= = [^=\n]+ = \n \n)", parts.wikitext("test"))
    print(tunefork.score(articles, model=parts.GPT2))


def main() -> None:
    known = {part.__name__: part for part in (blimp, wikitext, cover, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=known)
    known[parser.parse_args().part]()


if __name__ == "__main__":
    main()
