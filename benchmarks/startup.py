"""Seconds from typing a command to its end, on two short rows, beside the shortest script that does the same.

Usage: .venv-peers/bin/python -m benchmarks.startup

Each figure is one new process, with the models and Python's bytecode cached. The scripts run with HF_HUB_OFFLINE=1,
which spares them their requests to the Hub. Training is timed to the end of its first step.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tunefork.models.loading import hub

GENERATOR, ENCODER = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased"
CLASSIFIER, EMBEDDER = f"{ENCODER}-finetuned-sst-2-english", "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The film was good.", "I think that the plot was dull."]
FIRST_STEP = Path("run", "metrics.jsonl")  # a process is stopped once it has written to this file


def script(auto_class: str, name: str, work: str) -> str:
    return (
        f"import torch, transformers as t; texts = {TEXTS}; tokenizer = t.AutoTokenizer.from_pretrained('{name}'); "
        f"model = t.AutoModelFor{auto_class}.from_pretrained('{name}'); torch.set_grad_enabled(False); "
        f"ids = [tokenizer(text, return_tensors='pt').input_ids for text in texts]; {work}"
    )


class Job(NamedTuple):
    name: str
    line: str  # after `tunefork`
    peer: str | None = None


JOBS = [
    Job("--help", "--help"),
    Job("peek", "peek rows.csv"),
    Job("convert", "convert rows.csv rows.parquet"),
    Job(
        "score",
        f"score rows.csv --model {GENERATOR}",
        script("CausalLM", GENERATOR, "print([model(row, labels=row).loss for row in ids])"),
    ),
    Job(
        "fill",
        f"fill Good[MASK]. --model {ENCODER}",
        script("MaskedLM", ENCODER, "print(model(**tokenizer('Good[MASK].', return_tensors='pt'))[0][0, 2].topk(5))"),
    ),
    Job(
        "embed",
        f"embed rows.csv --model {EMBEDDER} --out vectors.npy",
        f"import sentence_transformers as s; print(s.SentenceTransformer('{EMBEDDER}').encode({TEXTS}))",
    ),
    Job(
        "classify",
        f"classify rows.csv --model {CLASSIFIER} --out labels.csv",
        script("SequenceClassification", CLASSIFIER, "print([model(row).logits.softmax(-1) for row in ids])"),
    ),
    Job(
        "generate",
        f"generate rows.csv --model {GENERATOR} --max-new-tokens 8 --out new.csv",
        script("CausalLM", GENERATOR, "print([model.generate(row, do_sample=True, max_new_tokens=8) for row in ids])"),
    ),
    Job(
        "tune causal",
        f"tune causal rows.csv --model {GENERATOR} --batch-size 1 --steps 100 --out run",
        script(
            "CausalLM",
            GENERATOR,
            "torch.set_grad_enabled(True); model.train()(ids[0], labels=ids[0]).loss.backward(); "
            "torch.optim.AdamW(model.parameters(), fused=True).step(); import os; os._exit(0)",
        ),
    ),
]


def timed(*words: str, offline: bool = False) -> str:
    """Wall-clock seconds, and those of the processor."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"HF_HUB_OFFLINE": "1"} if offline else {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        Path(folder, "rows.csv").write_text("\n".join(["text", *TEXTS]), encoding="utf-8")
        log, started, used = Path(folder, FIRST_STEP), time.perf_counter(), 0.0
        process = psutil.Popen([sys.executable, *words], cwd=folder, env=environment, stdout=output, stderr=output)
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            with contextlib.suppress(psutil.NoSuchProcess):
                used = sum(process.cpu_times()[:2])
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if process.returncode is None:
            process.kill()
            process.wait()
        elif process.returncode:
            output.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{output.read().decode(errors='replace')}")
    return f"{seconds:.1f} s ({used:.1f})"


def main() -> None:
    for name in (GENERATOR, ENCODER, CLASSIFIER, EMBEDDER):
        hub.fetch(name, "model.safetensors")
    timed("-c", "import transformers")  # so that the first row does not pay for a cold disk
    print("| Command | tunefork: seconds (of the processor) | Plain script |\n|---|---|---|")
    print(f"| `import torch` alone | | {timed('-c', 'import torch')} |", flush=True)
    for job in JOBS:
        ours = timed("-m", "tunefork", *job.line.split())
        print(f"| `{job.name}` | {ours} | {timed('-c', job.peer, offline=True) if job.peer else ''} |", flush=True)


if __name__ == "__main__":
    main()
