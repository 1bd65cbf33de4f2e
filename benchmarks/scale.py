"""Time and peak memory of `score`, `embed`, `generate` and `convert` as the rows grow tenfold.

The model is tiny and the rows are short, so that what is measured is the work around the model. Each command runs in a
fresh process on one thread. Its time leaves out the imports, and a first call on a few rows, which loads the rest.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import tunefork

COMMANDS = ("score", "embed", "generate", "convert")
FORMATS = ("csv", "tfrecord")
WORDS = [f"w{number}" for number in range(200)]
WARM_ROWS = 100


def save_models(folder: Path) -> None:
    import torch
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    for family, auto_class in (("gpt2", transformers.AutoModelForCausalLM), ("bert", transformers.AutoModel)):
        config = transformers.AutoConfig.for_model(
            family, vocab_size=len(tokens), bos_token_id=2, eos_token_id=3, **sizes
        )
        auto_class.from_config(config).save_pretrained(folder / family)
        tokenizer.save_pretrained(folder / family)


def save_rows(path: Path, count: int) -> None:
    """Three to five random words, so that few rows repeat."""
    chance = random.Random(0)
    texts = (" ".join(chance.choices(WORDS, k=chance.randint(3, 5))) for _ in range(count))
    tunefork.write_rows(path, ({"id": number, "text": text} for number, text in enumerate(texts)))


def call(command: str, data: Path) -> int:
    """Gives the number of rows written. `convert` writes the other format, and the rest but `embed` the same."""
    out = data.with_stem("out")
    model = {"model": data.with_name("bert" if command == "embed" else "gpt2"), "device": "cpu", "precision": "fp32"}
    match command:
        case "score":
            return tunefork.score(data, out=out, **model).texts
        case "embed":
            return tunefork.embed(data, out=out.with_suffix(".npy"), **model).rows
        case "generate":
            return tunefork.generate(data, out=out, max_new_tokens=2, top_p=1, **model).rows
    return tunefork.convert(data, out.with_suffix(".tfrecord" if data.suffix == ".csv" else ".csv")).rows


def measure_here(command: str, data: Path) -> dict[str, float]:
    call(command, data.with_stem(str(WARM_ROWS)))
    cpu, wall = time.process_time(), time.perf_counter()
    rows = call(command, data)
    return {"rows": rows, "cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall, "peak": peak_bytes()}


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # there `getrusage` gives the parent's peak, if that was higher
        return 1024 * int(Path("/proc/self/status").read_text(encoding="utf-8").partition("VmHWM:")[2].split()[0])
    import resource  # noqa: TID251

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(command: str, data: Path) -> dict[str, float]:
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.scale", command, "--only", data],
        env=os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode or (found := json.loads(done.stdout))["rows"] != int(data.stem):
        sys.exit(f"{command} failed on {data.name}: {done.stdout}{done.stderr}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=COMMANDS, help=f"any of {', '.join(COMMANDS)}")
    parser.add_argument("--rows", type=int, default=100_000, help="in the smaller file")
    parser.add_argument("--formats", nargs="+", default=FORMATS, choices=FORMATS)
    parser.add_argument("--only", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.commands) - set(COMMANDS):
        parser.error(f"unknown command {min(unknown)}")
    if options.only:
        print(json.dumps(measure_here(options.commands[0], options.only)))
        return

    sizes = (options.rows, 10 * options.rows)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_models(folder)
        print("From {:,} to {:,} rows\n".format(*sizes))
        print("| Command | Data | CPU seconds | Wall seconds | Peak memory, MB |\n|---|---|---|---|---|", flush=True)
        for format in options.formats:
            for count in (WARM_ROWS, *sizes):
                save_rows(folder / f"{count}.{format}", count)
            for command in options.commands:
                few, many = (measure(command, folder / f"{count}.{format}") for count in sizes)
                cells = [f"{few[key]:.1f} to {many[key]:.1f} ({many[key] / few[key]:.1f} x)" for key in ("cpu", "wall")]
                memory = f"{few['peak'] / 1e6:,.0f} to {many['peak'] / 1e6:,.0f} ({many['peak'] / few['peak']:.2f} x)"
                print(f"| `{command}` | {format} | {' | '.join(cells)} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
