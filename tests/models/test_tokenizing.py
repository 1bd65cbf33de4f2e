"""A long text that is tokenized in stretches gets the tokens of the whole text."""

import functools
import json
import random
from itertools import pairwise

import numpy as np
import pytest
import transformers
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from tests import tiny
from tests.language_modeling.models import roberta_tokenizer
from tunefork.models import tokenizing

rng = random.Random(0)
WORDS = ["".join(rng.choices("abcdefg", k=rng.randint(1, 9))) for _ in range(200)]
ODD = ["  ", "\n\n", "don't", "é", "e\u0301", "👩‍🍳", "ﬁ", "1234567", "[SEP]", "<|end|>", "<mask>", "...", "很好"]
TEXTS = {
    "prose": " ".join(rng.choices(WORDS + 5 * ODD, k=2_000)),
    "chinese": "".join(rng.choices(["很好", "吃", "难吃", "饭菜", "菜", "好", "龘"], k=4_000)),
    "one word": "start " + "".join(rng.choices(WORDS, k=1_500)) + " end",
    "digits": "a " + "".join(rng.choices("0123456789", k=5_000)),
    "spaces": "a" + " " * 5_000 + "b",
    "repeats": "abc" * 2_000,
}


def trained(model, trainer, **parts):
    backend = Tokenizer(model)
    for name, part in parts.items():
        setattr(backend, name, part)
    backend.train_from_iterator([text[at : at + 50] for text in TEXTS.values() for at in range(0, 1_500, 50)], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def pairs(**parts):
    return trained(models.BPE(), trainers.BpeTrainer(vocab_size=200, max_token_length=8, show_progress=False), **parts)


def unigram():
    """Its scores are float32, as SentencePiece's are, so that sums of them are exact and a tie is one anywhere."""
    trainer = trainers.UnigramTrainer(vocab_size=200, unk_token="?", special_tokens=["?"], show_progress=False)
    tokenizer = trained(
        models.Unigram(), trainer, normalizer=normalizers.NFKC(), pre_tokenizer=pre_tokenizers.Metaspace()
    )
    pieces = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["vocab"]
    tokenizer.backend_tokenizer.model = models.Unigram(
        [(piece, float(np.float32(score))) for piece, score in pieces], 0
    )
    return tokenizer


@functools.cache
def tokenizer_of(kind):
    return {
        "bytes": tiny.byte_tokenizer,
        "roberta": roberta_tokenizer,
        "wordpiece": tiny.spelling_tokenizer,
        "unigram": unigram,
        "llama 2": lambda: pairs(
            normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        ),
        "llama 3": lambda: pairs(pre_tokenizer=pre_tokenizers.Split(Regex(r"\p{N}{1,3}| ?\p{L}+|\s+"), "isolated")),
    }[kind]()


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(tokenizing, "STRETCH", 700)
    monkeypatch.setattr(tokenizing, "OVERLAP", 200)


@pytest.mark.parametrize("kind", ["bytes", "roberta", "wordpiece", "unigram", "llama 2", "llama 3"])
@pytest.mark.parametrize("name", TEXTS)
def test_ids_characters_and_words_are_those_of_the_whole_text(kind, name):
    tokenizer, text = tokenizer_of(kind), TEXTS[name]
    whole = tokenizer([text, "abc"], add_special_tokens=False, verbose=False)
    short, long, again = tokenizing.token_ids(tokenizer, ["abc", text, "abc"])
    assert [list(long), short, again] == [*whole["input_ids"], short]
    assert list(tokenizing.token_spans(tokenizer, text)) == whole.encodings[0].offsets
    words, expected = tokenizing.token_words(tokenizer, text), whole.encodings[0].word_ids
    assert [a == b for a, b in pairwise(words)] == [a == b for a, b in pairwise(expected)]


@pytest.mark.parametrize("kind", ["bytes", "wordpiece", "unigram", "llama 2"])
@pytest.mark.parametrize("name", ["prose", "chinese"])
def test_the_tokenizer_gets_a_stretch_at_a_time_and_no_more_than_is_wanted(kind, name, monkeypatch):
    tokenizer, given = tokenizer_of(kind), []
    whole, call = tokenizer(TEXTS[name], add_special_tokens=False)["input_ids"], type(tokenizer).__call__
    monkeypatch.setattr(
        type(tokenizer), "__call__", lambda self, text, **more: given.append(len(text)) or call(self, text, **more)
    )
    assert list(tokenizing.token_ids(tokenizer, [TEXTS[name]], enough=20)[0][:20]) == whole[:20]
    assert sum(given) == 2 * 700
    tokenizing.token_ids(tokenizer, [TEXTS[name]])
    assert max(given) == 700
