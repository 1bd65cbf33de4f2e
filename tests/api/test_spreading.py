"""Two processes give what one gives, for the commands that stream rows."""

import contextlib
import dataclasses
import io
import re
from pathlib import Path

import numpy as np
import pytest
import transformers

import tunefork
from tests import chats, tiny
from tests.language_modeling import models
from tests.processes import together
from tunefork.embedding import streaming
from tunefork.runs import resuming
from tunefork.runtime import processes

ROWS = [{"id": number, "text": text} for number, text in enumerate([*models.TEXTS, "", "good " * 70, "weak"])]
LONG = [" ".join(row["content"] for row in tiny.ROWS)]
CHATS = [{"messages": chats.messages(*models.TEXTS[:turns])} for turns in (2, 4)]


def encoder():
    tokenizer = tiny.word_tokenizer()
    return {"model": tiny.build(transformers.AutoModel, "bert", len(tokenizer)), "tokenizer": tokenizer}


def scoring(method):
    return "score", ROWS, lambda: (models.causal() if method == "causal" else models.masked()) | {"method": method}


CASES = {
    **{method: scoring(method) for method in ("causal", "pll", "pll-word", "masked", "cover")},
    "one long text": ("score", LONG, lambda: models.causal() | {"per_token": True, "report": "page.html"}),
    "one short text": ("score", ["weak"], models.causal),
    "words after a prefix": ("score", ROWS, lambda: models.causal() | {"prefix": "id", "per_word": True}),
    "answers": ("score", CHATS, lambda: chats.pair() | {"window": 40}),
    "compare": ("compare", ROWS, lambda: models.causal() | {"against": models.causal("llama")["model"]}),
    "embed": ("embed", ROWS, encoder),
    "embed one row": ("embed", ["weak"], encoder),
    "embed tokens": ("embed", ROWS, lambda: encoder() | {"pooling": "tokens", "limit": 5}),
    "generate": ("generate", ROWS, lambda: models.causal() | {"samples": 3, "limit": 5, "max_new_tokens": 6}),
    "classify": ("classify", ROWS, lambda: {"model": tiny.classifier(), "tokenizer": tiny.word_tokenizer()}),
}


@contextlib.contextmanager
def own_folder_and_items(folder):
    """Each process works in a folder that the others do not see, as on several machines."""
    (folder := folder / f"{processes.rank()} of {processes.count()}").mkdir(exist_ok=True, parents=True)
    items, work = [], resuming.Halving.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(resuming.Halving, "__call__", lambda self, share: items.extend(share) or work(self, share))
        yield items


def outcome(folder, command, rows, make):
    with own_folder_and_items(folder) as items, contextlib.redirect_stderr(io.StringIO()) as said:
        result = getattr(tunefork, command)(rows, out="out.jsonl", device="cpu", **make())
        files = {path.name: path.read_text(encoding="utf-8") for path in Path().iterdir()}
    return {"text": f"{dataclasses.asdict(result)} {sorted(files.items())} {said.getvalue()}", "items": len(items)}


def outcomes(folder):
    return {name: outcome(folder / name, *case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spread")
    return outcomes(folder), *together(outcomes, folder)


def words_and_numbers(text):
    parts = re.split(r"(-?\d[\d,]*\.\d+(?:e-?\d+)?)", text)
    return parts[::2], [float(part.replace(",", "")) for part in parts[1::2]]


def test_two_processes_share_the_work_and_the_first_gives_the_result_files_and_notes_of_one(found):
    for name in CASES:
        alone, first, second = (outcomes[name] for outcomes in found)
        (words, numbers), (expected_words, expected_numbers) = map(words_and_numbers, (first["text"], alone["text"]))
        assert words == expected_words, name
        assert numbers == pytest.approx(expected_numbers, rel=1e-5, abs=1e-5), name
        assert second["text"].endswith("} [] "), name
        assert first["items"] + second["items"] == alone["items"], name
        assert 0 <= first["items"] - second["items"] <= 2, name
    assert found[2]["one long text"]["items"] > 2 and found[2]["one short text"]["items"] == 0


def embed_twice(folder):
    """The second process fails in the third block of rows; then both go on."""
    streaming.BLOCK_ROWS, vectors = 2, streaming.RowEmbedder._vectors
    with own_folder_and_items(folder) as items, pytest.MonkeyPatch.context() as patch:
        fails = processes.rank() == 1
        resuming.SECONDS_WORTH_KEEPING = 0
        patch.setattr(streaming.RowEmbedder, "_vectors", lambda *a: 1 / 0 if fails and len(items) == 3 else vectors(*a))
        with pytest.raises((ZeroDivisionError, tunefork.TuneforkError), match="by zero"), processes.failing_together():
            tunefork.embed(ROWS, out="out.npy", **encoder())
        items.clear()
        tunefork.embed(ROWS, out="out.npy", resume=True, **encoder())
        with pytest.raises(tunefork.TuneforkError, match="do not agree on the rows"):
            tunefork.embed([*ROWS[1:], {"text": "good" if fails else "bad"}], **encoder())
    return len(items)


def test_two_processes_resume_from_the_journal_of_the_first_and_refuse_rows_that_differ(tmp_path):
    assert together(embed_twice, tmp_path) == [2, 1]
    expected = tunefork.embed(ROWS, **encoder()).output
    np.testing.assert_allclose(np.load(tmp_path / "0 of 2/out.npy"), expected, atol=1e-5)
