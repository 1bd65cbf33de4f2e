"""A masked-language-model step beside the `transformers` Trainer.

Both sides train every weight of distilbert-base-uncased on the same batches in the same precision, with dropout, 15 %
masking, clipping and fused AdamW. The Trainer pads each batch to its longest row; `blocks` have no padding to save.
The Trainer's time leaves out masking and collating, and tunefork's includes them.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import torch
import transformers

import tunefork
from tunefork.training.loop import Schedule

MODEL, LR, TARGET = "distilbert/distilbert-base-uncased", 5e-5, 1.5
BATCH_SIZES, BLOCK = {"sentences": 16, "blocks": 8}, 128


def read_rows(data: Path, work: str, count: int, tokenizer) -> list[list[int]]:
    """SST-2 sentences drawn at random, or WikiText-2 cut into blocks."""
    if work == "sentences":
        lines = (data / "sst2/stsa.binary.train").read_text(encoding="utf-8").splitlines()
        return tokenizer([line[2:] for line in random.Random(0).sample(lines, count)])["input_ids"]
    text = (data / "wikitext2/wiki.train.head.txt").read_text(encoding="utf-8")[: 10 * BLOCK * count]
    ids, room = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"], BLOCK - 2
    return [[tokenizer.cls_token_id, *ids[n * room : (n + 1) * room], tokenizer.sep_token_id] for n in range(count)]


def run_trainer(rows: list[list[int]], schedule: Schedule, precision: str, tokenizer, folder: str) -> list[float]:
    seconds = []

    class SameBatches(torch.utils.data.IterableDataset):
        def __iter__(self):
            for step in range(1, schedule.steps + 1):
                yield from ({"input_ids": rows[visit.row]} for visit in schedule.visits(step, len(rows)))

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.started = time.perf_counter()

        def on_step_end(self, *_, **__):
            seconds.append(time.perf_counter() - self.started)

    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=schedule.batch_size,
        max_steps=schedule.steps,
        learning_rate=LR,
        optim="adamw_torch_fused",
        bf16=precision == "bf16",
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(
        transformers.AutoModelForMaskedLM.from_pretrained(MODEL, dtype=torch.float32),
        arguments,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer),
        train_dataset=SameBatches(),
        callbacks=[Clock()],
    ).train()
    return seconds


def run_tunefork(rows: list[list[int]], schedule: Schedule, precision: str, tokenizer, folder: str) -> list[float]:
    tunefork.tune_mlm(
        [{"input_ids": row} for row in rows],
        model=MODEL,
        out=folder,
        batch_size=schedule.batch_size,
        steps=schedule.steps,
        lr=LR,
        eval=[{"input_ids": max(rows, key=len)}],
        eval_every=schedule.steps,
        device="cpu",
        precision=precision,
    )
    return [json.loads(line)["seconds"] for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", nargs="+", choices=BATCH_SIZES, default=list(BATCH_SIZES))
    parser.add_argument("--steps", type=int, default=4, help="the first is left out")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for work in options.work:
        schedule = Schedule(options.steps, LR, BATCH_SIZES[work])
        rows = read_rows(options.data, work, schedule.steps * schedule.batch_size, tokenizer)
        medians = []
        for side in (run_trainer, run_tunefork):
            with tempfile.TemporaryDirectory() as folder:
                medians.append(statistics.median(side(rows, schedule, options.precision, tokenizer, folder)[1:]))
        print(
            f"{options.precision}, {schedule.batch_size} {work} of {statistics.fmean(map(len, rows)):.0f} tokens: "
            f"Trainer {medians[0]:.2f} s a step, tunefork {medians[1]:.2f} s, "
            f"{medians[0] / medians[1]:.2f} times as fast (target: {TARGET})",
            flush=True,
        )


if __name__ == "__main__":
    main()
