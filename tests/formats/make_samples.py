"""Write NAME.tar.xz, a sample of everything that tunefork stores, and NAME.json, what this tunefork makes of each.

Usage: python -m tests.formats.make_samples NAME
"""

import contextlib
import io
import itertools
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests import tiny
from tests.events import samples as documents
from tests.formats import archive
from tunefork.cli.main import main
from tunefork.events.policy import EventPolicy
from tunefork.runtime import self_check
from tunefork.training.step import MetricsLog

ON_CPU = "--device cpu --precision fp32"
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SIZES |= {"max_position_embeddings": 32}

STEPS = "--steps 6 --save-every 2 --batch-size 8"
SHORT = f"{STEPS} --lr 0.02"
MEASURED = f"{SHORT} --eval-every 2"
SAMPLED = "--max-prompt-tokens 12 --max-new-tokens 8"
CAUSAL = f"tune causal inputs/rows.jsonl --model inputs/generator {MEASURED}"
EVENTS = "tune events inputs/events --eval inputs/events --steps 24 --eval-every 11 --save-every 2 --lr 0.03"
ENCODED_EVENTS = f"{EVENTS} --model inputs/encoder --reinforce-steps 6"
AUGMENT = (
    "augment inputs/few.jsonl --model inputs/generator --judge-model inputs/encoder --effort 4 "
    f"--warm-steps 6 --steps 6 --save-every 2 --batch-size 2 --lr 0.003 {SAMPLED}"
)

SCORE = "score inputs/probe.jsonl --model {run} --out {sample}/scored.jsonl"
CLASSIFY = "classify inputs/probe.jsonl --model {run} --out {sample}/classified.jsonl"
EMBED = "embed inputs/probe.jsonl --model {run} --out {sample}/vectors.npy"
EXTRACT = "extract inputs/events --model {run} --out {sample}/extracted"
SAMPLE_MORE = "augment inputs/few.jsonl --work-dir {run} --out {sample}/more.jsonl --effort 4"


@dataclass(frozen=True)
class Kind:
    command: str
    uses: tuple[str, ...]  # commands that open the finished run
    stops: dict[str, tuple[str, int]]  # for each unfinished sample, the stage's folder and the step that is cut off


STOPPED = {"unfinished": ("run", 4)}
KINDS = {
    "causal": Kind(CAUSAL, (SCORE,), STOPPED),
    "lora": Kind(f"{CAUSAL} --lora 2", (SCORE,), STOPPED),
    "mlm": Kind(f"tune mlm inputs/rows.jsonl --model inputs/encoder {MEASURED} --mask-rate 0.5", (SCORE,), STOPPED),
    "classifier": Kind(
        f"tune classifier inputs/noisy.jsonl --model inputs/encoder {STEPS} --lr 0.001", (CLASSIFY,), STOPPED
    ),
    "contrastive": Kind(
        f"tune contrastive inputs/pairs.jsonl --model inputs/encoder --pair pair {SHORT}", (EMBED,), STOPPED
    ),
    "reward": Kind(
        f"tune reward inputs/rows.jsonl --model inputs/generator --classifier inputs/judge {SHORT} {SAMPLED}",
        (SCORE,),
        STOPPED,
    ),
    "events": Kind(ENCODED_EVENTS, (EXTRACT,), {"pretraining": ("run", 24), "reinforcement": ("reinforcement", 4)}),
    "events-gru": Kind(f"{EVENTS} --model gru --reinforce-steps 0", (EXTRACT,), {}),
    "augment": Kind(
        AUGMENT, (SAMPLE_MORE, SCORE), {"judged": ("warm-up", 1), "warm-up": ("warm-up", 4), "tuning": ("run", 4)}
    ),
}


class Killed(BaseException):
    pass


def write_inputs(folder):
    def write_rows(name, rows):
        (folder / name).write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())

    folder.mkdir()
    write_rows("rows.jsonl", tiny.ROWS)
    write_rows("few.jsonl", [row for row in tiny.ROWS if row["content"].endswith(("good", "bad"))])
    write_rows("noisy.jsonl", [*tiny.ROWS, *(row | {"label": "positive"} for row in tiny.ROWS[3::12])])
    write_rows("probe.jsonl", [{"text": row["content"]} for row in tiny.ROWS[::29]])
    write_rows(
        "pairs.jsonl",
        [{"text": a["content"], "pair": b["content"]} for a, b in zip(tiny.ROWS[:24], tiny.ROWS[24:], strict=True)],
    )
    for number, (thing, word) in enumerate(itertools.product(["film", "plot"], ["good", "dull"])):
        content = documents.files(f"the [Thing {thing}] was {{Verdict {word}}} .", "T2 Theme:T1")
        documents.write(folder / "events", content, str(number))
    words = tiny.word_tokenizer()
    encoder = tiny.build(transformers.AutoModelForMaskedLM, "bert", len(words), **SIZES, pad_token_id=0)
    tiny.save(folder / "encoder", encoder, words)
    tiny.save(folder / "judge", tiny.classifier(**SIZES, hidden_dim=8), words)
    tiny.save(folder / "generator", *generator())


def generator():
    """Trained a little, so that `augment` gets rows to keep."""
    lines = [f"{row['label']}: {row['content']}\n" for row in tiny.ROWS]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.train_from_iterator(lines, trainers.BpeTrainer(show_progress=False))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", bos_token="<|end|>")
    model = tiny.causal("gpt2", len(tokenizer), **SIZES, n_inner=8)
    shuffled = [lines[number] for number in torch.randperm(len(lines))]
    stream = torch.tensor(tokenizer("".join(sorted(shuffled, key=lambda line: line[0]))).input_ids)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(150):
        ids = stream[torch.randint(len(stream) - 32, (8, 1)) + torch.arange(32)]
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, tokenizer


def compressible_event_policies():
    """A policy has a million weights whatever its data. Here they repeat, and only the output layers move."""
    build = EventPolicy.__init__

    def thin(policy, *args):
        build(policy, *args)
        for name, weight in policy.named_parameters():
            if not name.startswith(("upper.", "lower.of_pair.", "lower.of_place.", "embedder.pretrained.")):
                weight.data = weight.data.flatten()[torch.arange(weight.numel()) % 23].view_as(weight)
                weight.register_hook(lambda gradient: torch.zeros_like(gradient))

    return mock.patch.object(EventPolicy, "__init__", thin)


def killed_at(stage, step):
    """The log is then ahead of the checkpoint, as after a real kill."""
    append = MetricsLog.append

    def append_or_die(log, metrics):
        if (log.path.parent.name, metrics["step"]) == (stage, step):
            raise Killed
        append(log, metrics)

    return mock.patch.object(MetricsLog, "append", append_or_die)


def run(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*line.split(), "--json"]) == 0, line
    return archive.outcome(line, json.loads(printed.getvalue()))


def write_samples():
    """Into the working folder. Gives the commands that open each sample."""
    write_inputs(Path(archive.INPUTS))
    commands = {}
    for name, kind in KINDS.items():
        for stage, stop in {"finished": None, **kind.stops}.items():
            sample = f"{name}-{stage}"
            places = {"sample": sample, "run": f"{sample}/run"}
            work_dir = "--work-dir {run}" if name == "augment" else ""
            out = "--out {sample}/new.jsonl" if name == "augment" else "--out {run}"
            with compressible_event_policies(), contextlib.ExitStack() as stack:
                if stop:
                    stack.enter_context(killed_at(*stop))
                    stack.enter_context(contextlib.suppress(Killed))
                run(f"{kind.command} {out} {work_dir} {ON_CPU}".format(**places))
                assert not stop, f"{sample} ran to its end"
            Path(sample, "run", "report.html").unlink(missing_ok=True)  # never read back
            command = kind.command.split(" inputs/")[0]
            lines = [
                f"{command} --config {{run}}/config.toml {work_dir} --resume",
                *(f"{use} {ON_CPU}" for use in kind.uses),
            ]
            commands[sample] = [" ".join(line.format(**places).split()) for line in lines]
    return commands


def write_verdicts():
    """Of a made-up card that failed its check."""
    with (
        mock.patch.dict(os.environ, XDG_CACHE_HOME="cache"),
        mock.patch.object(self_check, "_key", lambda device: "a card"),
        mock.patch.object(self_check, "_first_problem", lambda checks: "a wrong sum"),
        mock.patch.object(self_check, "_check_probe", lambda name, *rest: self_check.Check(name, difference=1.0)),
    ):
        self_check.check_operators(torch.device("meta"))


def make(name):
    target = archive.HERE / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch, archive.without_dropout():
        made = Path(scratch, "made-here").resolve()
        made.mkdir()
        with contextlib.chdir(made):
            commands = write_samples()
            write_verdicts()
        archive.pack(made, target)
        files, recorded = archive.read(target), {}
        for sample, lines in commands.items():
            root = Path(scratch, sample).resolve()
            archive.unpack(files, sample, root)
            with contextlib.chdir(root):
                recorded[sample] = [run(line) for line in lines]
    entries = (f'"{sample}": [\n ' + ",\n ".join(map(json.dumps, steps)) + "]" for sample, steps in recorded.items())
    (archive.HERE / f"{name}.json").write_bytes(("{\n" + ",\n".join(entries) + "\n}\n").encode())


if __name__ == "__main__":
    make(sys.argv[1])
