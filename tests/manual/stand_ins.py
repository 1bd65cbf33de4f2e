"""Tiny models and short runs, with which every page runs in seconds.

A stand-in is a folder with a Hub model's name, which `transformers` takes in preference to the Hub's.
"""

import functools
import inspect
import math

import huggingface_hub.constants
import pytest
import torch
import transformers

import tunefork
from tests import chats, tiny
from tests.language_modeling.models import roberta_tokenizer
from tests.manual.pages import steps, text_of
from tunefork.exporting.job import LEAST_TORCH

CAPS = {"steps": 2, "warm_steps": 2, "reinforce_steps": 2, "effort": 4}
SHORTENED = {"examples/camembert/build.py": ["--steps", "1"], "test.pickle": ["--limit", "2"]}
VOCABULARY = 1500
SIZES = {"max_position_embeddings": 512, "num_hidden_layers": 1}


def save_models(folder):
    texts = [text_of(f"examples/{name}.csv") for name in ("reviews", "more-reviews", "reviews-zh", "complaints")]
    texts.append(text_of("examples/embed/code.jsonl"))
    texts += [step.code for step in steps(text_of("README.md")) if step.kind == "file"]
    bytes_, words, roberta = (
        tokenizer.train_new_from_iterator(texts, VOCABULARY, show_progress=False)
        for tokenizer in (tiny.byte_tokenizer(), tiny.word_tokenizer(), roberta_tokenizer())
    )
    encoder = tiny.build(transformers.AutoModel, "bert", len(words), **SIZES)
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}, "label2id": {"NEGATIVE": 0, "POSITIVE": 1}}
    judge = tiny.build(transformers.AutoModelForSequenceClassification, "distilbert", len(words), **SIZES, **labels)
    masked = functools.partial(tiny.build, transformers.AutoModelForMaskedLM, **SIZES)
    generator = _generator(bytes_)
    for name, pair in {
        "distilbert/distilgpt2": (generator, bytes_),
        "openai-community/gpt2": (generator, bytes_),
        "HuggingFaceTB/SmolLM2-360M-Instruct": (generator, bytes_),
        "HuggingFaceTB/SmolLM2-135M-Instruct": chats.pair(max_position_embeddings=512).values(),
        "Qwen/Qwen2.5-0.5B": (generator, bytes_),
        "distilbert/distilbert-base-uncased": (masked("distilbert", len(words)), words),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (judge, words),
        "FacebookAI/roberta-base": (masked("roberta", len(roberta), pad_token_id=roberta.pad_token_id), roberta),
        "intfloat/e5-base-v2": (encoder, words),
        "sentence-transformers/all-MiniLM-L6-v2": (encoder, words),
        "sentence-transformers/all-mpnet-base-v2": (encoder, words),
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (encoder, words),
    }.items():
        tiny.save(folder / name, *pair)
    return folder


def shorten_runs(monkeypatch, empty_folder):
    """Cap the length of every run, and put the real models out of reach."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(empty_folder))
    for name in tunefork.__all__:
        if name.startswith(("tune_", "augment")):
            monkeypatch.setitem(vars(tunefork), name, _capped(getattr(tunefork, name)))
    monkeypatch.setattr("tunefork.augmentation.judge.is_chance", lambda *_: False)  # as a stand-in judge is
    monkeypatch.setattr("tunefork.augmentation.judge.check_agreement", lambda *_, **__: None)
    monkeypatch.setattr("tunefork.augmentation.writers.choice.LEAST_NATS_A_WORD", -math.inf)  # it knows no language
    monkeypatch.setattr("tunefork.augmentation.sieve.Sieve._doubt", lambda *_: None)
    monkeypatch.setattr("tunefork.augmentation.form.Form.fault", lambda _, text: None if text else "no_text")
    if torch.__version__ < LEAST_TORCH:
        skip = functools.wraps(tunefork.export)(lambda **options: pytest.skip("export needs a later torch"))
        monkeypatch.setitem(vars(tunefork), "export", skip)


def adapt(words):
    """Several processes would each take seconds to start, so `torchrun` is left out."""
    return [] if words[0] == "torchrun" else [*words, *(flag for word in words for flag in SHORTENED.get(word, ()))]


def _capped(function):
    caps = {name: most for name, most in CAPS.items() if name in inspect.signature(function).parameters}

    @functools.wraps(function)
    def call(*args, **options):
        options.pop("epochs", None)
        return function(*args, **options | {name: min(most, options.get(name, most)) for name, most in caps.items()})

    return call


@torch.no_grad()
def _generator(tokenizer):
    """It writes a few letters and then a line break, so `augment` finds rows."""
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    model = tiny.causal("gpt2", len(tokenizer), initializer_range=0.02, **SIZES, **ends)
    model.transformer.ln_f.bias[0] = 10
    model.lm_head.weight[tokenizer.convert_tokens_to_ids(list("abcdefghijklĠ")), 0] = 0.7
    model.lm_head.weight[tokenizer.encode("\n"), 0] = 0.82
    return model
