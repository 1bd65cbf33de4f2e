"""A book on one line is scored as a short text is, in memory that does not grow with its tokens."""

import random
import sys

import psutil
import pytest

import tunefork
from tests import processes, tiny
from tests.language_modeling import models
from tunefork.language_modeling import masking
from tunefork.models import tokenizing

SMALL = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}


def book(words):
    return " ".join(random.Random(0).choices([*tiny.GOOD, *tiny.BAD, "the", "film", "was", "很好", "."], k=words))


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (models.causal, {"protect": ["."], "per_token": True}),
        (models.causal, {"prefix": "before", "per_word": True}),
        (models.masked, {"method": "pll-word", "window": 8}),
        (models.masked, {"method": "cover", "per_word": True}),
        (models.masked, {"method": "masked", "repeats": 2, "per_token": True}),
    ],
)
def test_scores_do_not_depend_on_how_much_is_tokenized_and_masked_at_once(pair, options, monkeypatch):
    call = {"data": [{"before": book(150), "text": book(400)}], "text": "text", **pair(**SMALL), **options}
    whole = tunefork.score(**call)
    monkeypatch.setattr(tokenizing, "STRETCH", 300)
    monkeypatch.setattr(tokenizing, "OVERLAP", 100)
    monkeypatch.setattr(masking, "_DRAWS_AT_ONCE", 50)
    assert tunefork.score(**call) == whole


def run_with_room(megabytes, *lines):
    """Run the first command line to warm up, and the others with only so much more memory."""
    process = psutil.Process()
    for number, line in enumerate(lines):
        code, _, said = processes.run_cli(*line)
        assert code == 0, said
        if number == 0:
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + megabytes * 2**20,) * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    "command",
    [
        *("score --stride 64 --model", "tune causal --steps 1 --model", "convert --pack 64 --tokenizer"),
        *("embed --model", "classify --model"),
    ],
)
def test_a_line_ten_times_as_long_needs_little_more_memory(tmp_path, command):
    """Tokenized whole, the longer line of 2 MB takes over 300 MB."""
    pair = models.causal(**SMALL)
    if command.startswith("classify"):
        pair = {"model": tiny.classifier(**SMALL), "tokenizer": tiny.word_tokenizer()}
    model = tiny.save(tmp_path / "model", **pair)
    lines = []
    for words in (40_000, 400_000):
        (tmp_path / f"{words}.txt").write_text(book(words), encoding="utf-8")
        out = tmp_path / f"{words}.parquet"
        lines.append([*command.split(), model, tmp_path / f"{words}.txt", "--out", out])
    process = processes.start(run_with_room, 100, *lines)
    process.join(processes.PATIENCE)
    assert process.exitcode == 0
