"""What a lower precision costs: each job's result on public data, beside its result in fp32."""

import argparse
import functools
import random

import numpy as np

import tunefork
from benchmarks import parts

SMOLLM2, MPNET = "HuggingFaceTB/SmolLM2-135M", "sentence-transformers/all-mpnet-base-v2"


def column(result, name: str) -> np.ndarray:
    return np.array([row[name] for row in result.output])


def agreement(exact, found) -> str:
    return f"the same for {np.sum(np.equal(exact, found)):,} of {len(exact):,}"


def perplexity(model: str, texts: list[str], precisions) -> tuple[str, ...]:
    exact, found = (tunefork.score(texts, model=model, precision=p) for p in precisions)
    errors = abs(column(exact, "logprob") - column(found, "logprob"))
    change = (
        f"{found.perplexity / exact.perplexity - 1:+.2%}; {errors.mean():.2f} nats a text, {errors.max():.2f} at most"
    )
    return f"{exact.perplexity:.2f}", f"{found.perplexity:.2f}", change


def pairs(model: str, rows: list[dict], precisions) -> tuple[str, ...]:
    exact, found = (tunefork.evaluate_pairs(rows, model=model, precision=p) for p in precisions)
    return f"{exact.accuracy:.1%}", f"{found.accuracy:.1%}", agreement(*(column(r, "correct") for r in (exact, found)))


def similarity(model: str, rows: list[dict], precisions) -> tuple[str, ...]:
    exact, found = (tunefork.evaluate_similarity(rows, model=model, precision=p).spearman for p in precisions)
    texts = [row["sentence1"] for row in rows[:100]]
    one, other = (tunefork.embed(texts, model=model, precision=p).output for p in precisions)
    cosines = (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    return f"{exact:.4f}", f"{found:.4f}", f"cosine of 100 vectors {cosines.mean():.4f}, {cosines.min():.4f} at least"


def labels(model: str, rows: list[dict], precisions) -> tuple[str, ...]:
    found = [column(tunefork.classify(parts.texts(rows), model=model, precision=p), "prediction") for p in precisions]
    right = [("NEGATIVE", "POSITIVE")[int(row["label"])] for row in rows]
    return *(f"{np.mean(one == right):.1%}" for one in found), agreement(*found)


def fills(model: str, texts: list[str], precisions) -> tuple[str, ...]:
    return "", "", agreement(*(column(tunefork.fill(texts, model=model, precision=p), "filled") for p in precisions))


def next_tokens(model: str, texts: list[str], precisions) -> tuple[str, ...]:
    openings = [" ".join(text.split()[:8]) for text in texts]
    likeliest = functools.partial(tunefork.generate, openings, model=model, top_k=1, max_new_tokens=1)
    return "", "", agreement(*(column(likeliest(precision=p), "completion") for p in precisions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["int8", "bf16"], default="int8")
    precision = parser.parse_args().precision
    paragraphs, reviews, similar = parts.paragraphs(40), parts.sentences(872), parts.similar_pairs("dev")
    checks = [
        ("Perplexity, 40 WikiText-2 paragraphs", perplexity, parts.GPT2, paragraphs),
        ("Perplexity, the same", perplexity, SMOLLM2, paragraphs),
        ("`pll` perplexity, 24 SST-2 sentences", perplexity, parts.ROBERTA, parts.texts(reviews[:24])),
        ("Accuracy, 400 BLiMP pairs", pairs, parts.GPT2, parts.minimal_pairs(400)),
        ("`pll` accuracy, 100 BLiMP pairs", pairs, parts.ROBERTA, parts.minimal_pairs(100)),
        ("Spearman, STS-B dev", similarity, parts.MINILM, similar),
        ("Spearman, 300 of its pairs", similarity, MPNET, random.Random(0).sample(similar, 300)),
        ("Accuracy, SST-2 dev", labels, parts.JUDGE, reviews),
        ("The best fill of a BLiMP sentence's last word", fills, parts.ROBERTA, parts.last_word_masked(300)),
        ("The likeliest token after 8 words of SST-2", next_tokens, parts.DISTILGPT2, parts.texts(reviews[:300])),
    ]
    print(f"| Measure | Model | fp32 | {precision} | Difference |\n|---|---|---|---|---|")
    for title, check, model, data in checks:
        cells = check(model, data, ("fp32", precision))
        print(f"| {title} | {model.partition('/')[2]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
