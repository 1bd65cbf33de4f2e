"""--batch-size limits the sequences in each pass of a model, and changes no result."""

import inspect
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import transformers

import tunefork
from tests import tiny
from tunefork.cli.parser import COMMANDS
from tunefork.events.inputs import Inputs
from tunefork.models.causal import CausalModel
from tunefork.models.packing import Packed
from tunefork.runs.resuming import Stream

ROWS = tiny.ROWS[::5]
TEXTS = [row["content"] for row in ROWS]
PAIRS = [{"query": text, "passage": f"{text} .", "score": number} for number, text in enumerate(TEXTS)]
PAIRED = {"text": "query", "pair": "passage"}
CALLS = [
    ("score", TEXTS, "gpt2", {}),
    ("score", TEXTS, "gpt_neox", {}),
    ("score", TEXTS, "bert", {}),
    ("score", [{"text": text, "before": " ".join(TEXTS[:3])} for text in TEXTS], "gpt2", {"prefix": "before"}),
    ("compare", TEXTS, "gpt2", {"against_window": 3}),
    ("fill", [f"{text} [MASK]" for text in TEXTS], "bert", {}),
    ("generate", TEXTS[:4], "gpt2", {"samples": 5, "max_new_tokens": 4, "precision": "fp32"}),
    ("generate", TEXTS, "gpt2", {"max_new_tokens": 2, "precision": "fp32"}),
    ("embed", TEXTS, "bert", {}),
    ("classify", TEXTS, "classifier", {}),
    ("evaluate_classifier", ROWS, "classifier", {}),
    ("evaluate_pairs", [{"good": text, "bad": f"{text} ."} for text in TEXTS], "gpt2", {}),
    ("evaluate_similarity", PAIRS, "bert", PAIRED | {"label": "score"}),
    ("evaluate_retrieval", PAIRS, "bert", PAIRED | {"label": "none"}),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory, classifier_folder):
    words = tiny.word_tokenizer()
    models = {family: tiny.causal(family, len(words)) for family in ("gpt2", "gpt_neox")}
    models["bert"] = tiny.build(transformers.AutoModelForMaskedLM, "bert", len(words))
    found = {name: tiny.save(tmp_path_factory.mktemp(name), model, words) for name, model in models.items()}
    return found | {"classifier": classifier_folder}


def watch(monkeypatch, owner, name, count, sizes):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: sizes.append(count(*args)) or original(*args, **named))


def leaves(value):
    value = list(value.values()) if isinstance(value, dict) else value
    return [value] if isinstance(value, str) or not np.iterable(value) else [x for one in value for x in leaves(one)]


@pytest.mark.parametrize(("command", "data", "model", "options"), CALLS)
def test_a_pass_has_at_most_so_many_rows_and_the_result_is_the_same(
    folders, monkeypatch, command, data, model, options
):
    sizes, results = [], []
    watch(monkeypatch, Packed, "__init__", lambda self, ids, positions, lengths, *rest: len(lengths), sizes)
    watch(monkeypatch, CausalModel, "start", lambda self, prompts, copies, *rest: len(prompts) * copies, sizes)
    for batch_size in (None, 3):
        sizes.clear()
        results.append(asdict(getattr(tunefork, command)(data, model=folders[model], batch_size=batch_size, **options)))
        assert max(sizes) <= 3 if batch_size else max(sizes) > 3
    near = [
        pytest.approx(x, rel=1e-4, abs=1e-5) if isinstance(x, float | np.floating) else x for x in leaves(results[0])
    ]
    assert leaves(results[1]) == near


def test_extract_reads_at_most_so_many_sentences_at_once(tmp_path, monkeypatch):
    events, sizes = Path(__file__).resolve().parents[2] / "examples" / "events", []
    tunefork.tune_events(events / "train", model="gru", steps=1, reinforce_steps=0, limit=3, out=tmp_path)
    watch(monkeypatch, Inputs, "words", lambda self, rows: len(rows), sizes)
    expected = tunefork.extract(events / "dev", model=tmp_path, limit=3)
    assert max(sizes) > 2
    sizes.clear()
    assert tunefork.extract(events / "dev", model=tmp_path, limit=3, batch_size=2) == expected
    assert max(sizes) == 2


def test_a_function_gets_at_most_so_many_texts():
    sizes = []

    def judge(texts):
        sizes.append(len(texts))
        return [float("good" in text) for text in texts]

    found = tunefork.classify(TEXTS, model=judge, batch_size=3).output
    assert [int(row["prediction"]) for row in found] == [int("good" in text) for text in TEXTS]
    assert max(sizes) == 3


def test_a_run_resumes_with_another_batch_size(folders, tmp_path, monkeypatch, capsys):
    options = {"model": folders["gpt2"], "out": tmp_path / "scores.jsonl", "resume": True}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stream, "finish", lambda *_: 1 / 0)
        tunefork.score(TEXTS, **options, batch_size=8)
    tunefork.score(TEXTS, **options, batch_size=2)
    assert "resuming from" in capsys.readouterr().err


def test_every_command_that_streams_rows_through_a_model_has_the_flag_and_says_what_it_means(cli):
    for words, name in COMMANDS.items():
        if {"precision", "device"} <= set(inspect.signature(getattr(tunefork, name)).parameters) and name != "demo":
            streams = name in {"extract", *(call[0] for call in CALLS)}
            assert "batch_size" in inspect.signature(getattr(tunefork, name)).parameters
            assert streams or words.startswith(("tune", "augment"))
    assert "At most so many rows" in cli("score", "--help").out
    assert "--batch-size is 0" in cli("score", "rows.csv", "--model", "any", "--batch-size", 0).err
