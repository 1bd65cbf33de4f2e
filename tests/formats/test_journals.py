"""Journals that earlier releases left resume. Run this module to store those of the present format version."""

import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork.runs import resuming
from tunefork.runs.journal import FORMAT_VERSION, Journal

SAMPLES = Path(__file__).with_name("journals")
ROWS = ["the film was good", "weak", "i think this plot was dull"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(ROWS).split()))]
CALLS = {
    "score": (transformers.AutoModelForMaskedLM, "bert", {"out": "score.jsonl", "window": 4}),
    "embed": (transformers.AutoModel, "bert", {"out": "embed.npy"}),
    "generate": (transformers.AutoModelForCausalLM, "gpt2", {"out": "generate.jsonl", "precision": "fp32"}),
}


def call(command, folder, **options):
    """With weights that are the same on every machine."""
    auto_class, family, given = CALLS[command]
    model = tiny.build(auto_class, family, len(VOCABULARY))
    for weight in model.parameters():
        weight.data = (torch.arange(weight.numel()) ** 2 % 61 - 30).view_as(weight) / 128
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(VOCABULARY)})
    given = given | {"out": folder / given["out"]}
    getattr(tunefork, command)(ROWS, model=model, tokenizer=tokenizer, **given, **options)
    return [np.load(given["out"])] if command == "embed" else next(tunefork.read_batches(given["out"])).columns


@pytest.mark.parametrize("command", CALLS)
@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("[0-9]/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_journal_gives_the_rows_without_the_model(sample, command, tmp_path, monkeypatch):
    expected = call(command, tmp_path)
    monkeypatch.setattr(resuming.processes, "spread", lambda *_: pytest.fail("the model ran"))
    found = call(command, shutil.copytree(sample, tmp_path / "stored"), resume=True)
    for column, expected_column in zip(found, expected, strict=True):
        assert np.ravel(column).tolist() == pytest.approx(np.ravel(expected_column).tolist(), abs=1e-4)


def test_a_journal_from_before_an_option_existed_does_not_resume_with_it(tmp_path):
    with pytest.raises(tunefork.TuneforkError, match="per_word= was False and is now True"):
        call("score", shutil.copytree(SAMPLES / "2/stopped", tmp_path / "stored"), resume=True, per_word=True)


def test_the_rest_of_a_stored_generate_gets_the_lengths_of_its_first_rows(tmp_path, capsys):
    (path,) = shutil.copytree(SAMPLES / "1/stopped", tmp_path / "stored").glob(".generate.*.journal")
    os.truncate(path, Journal.open(path).end)
    call("generate", path.parent, resume=True)
    longest = 1 + max(len(row.split()) for row in ROWS)
    assert f"continuations of up to {longest} tokens" in capsys.readouterr().err


def classify(folder, share):
    """The journals in `function-1` knew this function by its name alone. Those runs had a share of 0.1."""
    (folder / "judge.py").write_bytes(f"def judge(texts): return [{share}] * len(texts)".encode())
    with contextlib.chdir(folder):
        return tunefork.classify(ROWS, model="judge.py:judge", out="out.csv", resume=True).by_label


def test_a_stopped_journal_without_a_functions_checksum_resumes_if_the_answers_are_the_same(tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES / "function-1/stopped", tmp_path / "stored")
    monkeypatch.setattr(resuming.processes, "spread", lambda *_: pytest.fail("the rows were classified again"))
    with pytest.raises(tunefork.TuneforkError, match="The answers of model="):
        classify(folder, 0.875)
    assert classify(folder, 0.1) == {"0": 3}


def test_a_finished_journal_without_a_functions_checksum_is_not_believed(tmp_path):
    assert classify(shutil.copytree(SAMPLES / "function-1/finished", tmp_path / "stored"), 0.875) == {"1": 3}


if __name__ == "__main__":
    stopped, finished = (SAMPLES / str(FORMAT_VERSION) / name for name in ("stopped", "finished"))
    stopped.mkdir(parents=True)  # it refuses to replace samples
    for name, (_, _, given) in CALLS.items():
        with mock.patch.object(resuming.Stream, "finish"):
            call(name, stopped)
        (stopped / given["out"]).unlink()
        finished.mkdir(exist_ok=True)
        with contextlib.chdir(finished):  # a result holds its path
            call(name, Path(), resume=True)
