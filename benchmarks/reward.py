"""A whole reward-tuning step beside TRL's RLOO trainer.

Both sides tune distilgpt2 (all but the token embeddings, which are tied to the head) on the same sentences against
the same DistilBERT, in the same precision: 8 prompts x 4 samples x up to 24 tokens, top-p 0.9, a KL penalty, fused
AdamW, no gradient checkpointing. Each runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GENERATOR, JUDGE = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROMPTS, SAMPLES, TOKENS, TOP_P, KL, LR = 8, 4, 24, 0.9, 0.02, 1e-5
TARGET_SPEED, TARGET_MEMORY = 3.0, 0.5


def read_rows(path: Path, count: int) -> list[dict]:
    """The first sentences of SST-2, cut to the same token limit for both sides."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GENERATOR)
    lines = [line.split(" ", 1) for line in path.read_text(encoding="utf-8").splitlines()[:count]]
    return [{"prompt": tokenizer.decode(tokenizer.encode(text)[:TOKENS]), "label": int(label)} for label, text in lines]


def run_trl(rows: list[dict], precision: str, steps: int, folder: str) -> tuple[list[float], float]:
    import torch
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, TrainerCallback
    from trl import RLOOConfig, RLOOTrainer

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    judge = AutoModelForSequenceClassification.from_pretrained(JUDGE, dtype=dtype).eval()
    judge_tokenizer, tokenizer = AutoTokenizer.from_pretrained(JUDGE), AutoTokenizer.from_pretrained(GENERATOR)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    model = AutoModelForCausalLM.from_pretrained(GENERATOR, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)
    lengths, seconds = [], []

    @torch.no_grad()
    def reward(completions, completion_ids, label, **_):
        lengths.extend(map(len, completion_ids))
        logits = judge(**judge_tokenizer(completions, padding=True, return_tensors="pt")).logits
        return logits.float().softmax(-1)[range(len(label)), label].tolist()

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.started = time.perf_counter()

        def on_step_end(self, *_, **__):
            seconds.append(time.perf_counter() - self.started)

    config = RLOOConfig(
        folder,
        per_device_train_batch_size=PROMPTS * SAMPLES,
        num_generations=SAMPLES,
        max_completion_length=TOKENS,
        top_p=TOP_P,
        top_k=0,
        beta=KL,
        learning_rate=LR,
        max_steps=steps,
        optim="adamw_torch_fused",
        bf16=precision == "bf16",
        gradient_checkpointing=False,
        disable_dropout=True,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    dataset = Dataset.from_list(rows)
    RLOOTrainer(
        model, reward, args=config, train_dataset=dataset, processing_class=tokenizer, callbacks=[Clock()]
    ).train()
    return seconds, statistics.fmean(lengths)


def run_tunefork(rows: list[dict], precision: str, steps: int, folder: str) -> tuple[list[float], float]:
    import tunefork

    tunefork.tune_reward(
        rows,
        model=GENERATOR,
        classifier=JUDGE,
        out=folder,
        batch_size=PROMPTS,
        samples=SAMPLES,
        max_prompt_tokens=TOKENS,
        max_new_tokens=TOKENS,
        top_p=TOP_P,
        kl=KL,
        lr=LR,
        steps=steps,
        eval=rows[:PROMPTS],
        device="cpu",
        precision=precision,
    )
    log = [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]
    return [step["seconds"] for step in log], statistics.fmean(step["tokens"] for step in log)


SIDES = {"TRL": run_trl, "tunefork": run_tunefork}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/sst2/stsa.binary.train"))
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--side", choices=SIDES, help="run only this side, in this process")
    options = parser.parse_args()
    if options.side:
        rows = read_rows(options.data, PROMPTS * options.steps)
        with tempfile.TemporaryDirectory() as folder:
            seconds, tokens = SIDES[options.side](rows, options.precision[0], options.steps, folder)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(json.dumps({"seconds": statistics.median(seconds[1:]), "gigabytes": peak, "tokens": tokens}))
        return
    for precision in options.precision:
        found = {}
        for side in SIDES:
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--side", side, "--precision", precision]
            printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            found[side] = json.loads(printed.splitlines()[-1])
            line = "{seconds:.2f} s a step, {gigabytes:.2f} GB at the peak, {tokens:.1f} tokens a sample"
            print(f"{precision} {side}: {line.format(**found[side])}")
        speed = found["TRL"]["seconds"] / found["tunefork"]["seconds"]
        memory = found["tunefork"]["gigabytes"] / found["TRL"]["gigabytes"]
        print(f"{precision}: {speed:.1f} times as fast (target: {TARGET_SPEED})")
        print(f"{precision}: {memory:.2f} of the memory (target: {TARGET_MEMORY})")


if __name__ == "__main__":
    main()
