"""`generate` beside `model.generate`: the same loaded model, prompts, samples, token limit, top-p and precision.

The peer gets its prompts sorted by length, and the best of several batch sizes. tunefork's time is that of the whole
library call, with tokenizing, decoding and packing the weights.
"""

import argparse
import copy
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tunefork
from benchmarks.reward import GENERATOR, SAMPLES, TOKENS, TOP_P, read_rows
from tunefork.models.dense import forget_copies

TARGET = 2.0


def run_peer(model, tokenizer, prompts: list[str], batch_size: int) -> list[str]:
    prompts, texts = sorted(prompts, key=len), []
    for first in range(0, len(prompts), batch_size):
        inputs = tokenizer(prompts[first : first + batch_size], padding=True, return_tensors="pt")
        options = {"do_sample": True, "top_p": TOP_P, "top_k": 0, "pad_token_id": tokenizer.pad_token_id}
        output = model.generate(**inputs, **options, num_return_sequences=SAMPLES, max_new_tokens=TOKENS)
        texts += tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return texts


def run_tunefork(model, tokenizer, prompts: list[str], precision: str) -> list[str]:
    forget_copies(model.parameters())
    options = {"samples": SAMPLES, "top_p": TOP_P, "max_new_tokens": TOKENS, "max_prompt_tokens": 2 * TOKENS}
    result = tunefork.generate(prompts, model=model, tokenizer=tokenizer, precision=precision, **options)
    return [row["completion"] for row in result.output]


def timed(run, model, tokenizer, prompts: list[str], setting) -> tuple[float, float]:
    """(seconds, mean tokens a sample), after a small call that warms up."""
    run(model, tokenizer, prompts[:1], setting)
    started = time.perf_counter()
    texts = run(model, tokenizer, prompts, setting)
    return time.perf_counter() - started, sum(map(len, tokenizer(texts)["input_ids"])) / len(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/sst2/stsa.binary.train"))
    parser.add_argument("--model", default=GENERATOR)
    parser.add_argument("--prompts", type=int, default=32)
    options = parser.parse_args()
    prompts = [row["prompt"] for row in read_rows(options.data, options.prompts)]
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    for precision, dtype in [("fp32", torch.float32), ("bf16", torch.bfloat16)]:
        cast = copy.deepcopy(model).to(dtype)
        peer, peer_tokens = min(timed(run_peer, cast, tokenizer, prompts, size) for size in (8, 32))
        ours, our_tokens = timed(run_tunefork, model, tokenizer, prompts, precision)
        print(f"{precision} model.generate: {peer:.2f} s, {peer_tokens:.1f} tokens a sample")
        print(f"{precision} tunefork: {ours:.2f} s, {our_tokens:.1f} tokens a sample")
        print(f"{precision}: {peer / ours:.1f} times as fast (target: {TARGET})")


if __name__ == "__main__":
    main()
