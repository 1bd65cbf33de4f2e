"""Sampling, scoring, filling, classifying and embedding beside their peers, on models that are already loaded.

tunefork's time is that of a whole library call, with tokenizing and with preparing its weights.
"""

import functools
import statistics
import tempfile

import numpy as np
import torch
import transformers

import tunefork
from benchmarks import parts
from benchmarks.results import Row
from benchmarks.timing import DTYPES, Race, Timed, race, row, timed
from tunefork.runtime import int8

SAMPLES, TOKENS, TOP_P = 4, 24, 0.9


def loaded(auto_class, name: str, precision: str = "fp32"):
    return auto_class.from_pretrained(name, dtype=DTYPES[precision]).eval()


def prompts(count: int) -> list[dict]:
    """SST-2 sentences, cut to the same token limit for both sides."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(parts.DISTILGPT2)
    return [
        {"prompt": tokenizer.decode(tokenizer.encode(one["text"])[:TOKENS]), "label": int(one["label"])}
        for one in parts.sentences(count, "train")
    ]


def sampling(precision: str, tiny: bool) -> list[Row]:
    texts, tokens = [one["prompt"] for one in prompts(1 if tiny else 32)], 2 if tiny else TOKENS
    tokenizer = transformers.AutoTokenizer.from_pretrained(parts.DISTILGPT2, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model, peer_model = (loaded(transformers.AutoModelForCausalLM, parts.DISTILGPT2, p) for p in ("fp32", precision))
    shared = {"top_p": TOP_P, "top_k": 0, "max_new_tokens": tokens}

    def peer(texts, batch_size):
        texts, found = sorted(texts, key=len), []
        options = {"do_sample": True, "num_return_sequences": SAMPLES, "pad_token_id": tokenizer.pad_token_id}
        for first in range(0, len(texts), batch_size):
            inputs = tokenizer(texts[first : first + batch_size], padding=True, return_tensors="pt")
            output = peer_model.generate(**inputs, **shared, **options)
            found += tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return found

    def ours(texts, precision):
        options = {"samples": SAMPLES, "max_prompt_tokens": 2 * TOKENS, "device": "cpu", "precision": precision}
        result = tunefork.generate(texts, model=model, tokenizer=tokenizer, **shared, **options)
        return [one["completion"] for one in result.output]

    def lengths(found: Race) -> str:
        means = (statistics.fmean(map(len, tokenizer(side.result)["input_ids"])) for side in (found.peer, found.ours))
        return "{:.1f} and {:.1f} tokens a sample".format(*means)

    return _compare("Sampling", "`model.generate`", peer, ours, texts, (8, 32), precision, lengths, target=2)


def pll(precision: str, tiny: bool) -> list[Row]:
    from minicons.scorer import MaskedLMScorer

    texts = ["a fine film ."] if tiny else parts.texts(parts.sentences(12))
    sides = _scorers(MaskedLMScorer, transformers.AutoModelForMaskedLM, parts.ROBERTA, precision)
    target = {"fp32": 2.2, "bf16": 1.8}[precision]
    return _compare("Pseudo-log-likelihood", "minicons", *sides, texts, (1, 2), precision, _gap, target=target)


def causal(precision: str, tiny: bool) -> list[Row]:
    from minicons.scorer import IncrementalLMScorer

    texts = parts.texts(parts.sentences(2 if tiny else 160))
    sides = _scorers(IncrementalLMScorer, transformers.AutoModelForCausalLM, parts.GPT2, precision, bos_token=True)
    return _compare("Causal scoring", "minicons", *sides, texts, (8, 32), precision, _gap, target=1.5)


def embed(precision: str, tiny: bool) -> list[Row]:
    from sentence_transformers import SentenceTransformer

    texts = parts.distinct_sentences(4 if tiny else 1200)
    encoder = SentenceTransformer(parts.MINILM, device="cpu")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        encoder.save(folder, create_model_card=False)
        encoder.to(DTYPES[precision])
        model = loaded(transformers.AutoModel, folder)

        def peer(texts, batch_size):
            return encoder.encode(texts, batch_size=batch_size)

        def ours(texts, precision):
            options = {"tokenizer": encoder.tokenizer, "device": "cpu", "precision": precision}
            return tunefork.embed(texts, model=model, **options).output

        return _compare(
            "`embed`", "sentence-transformers", peer, ours, texts, (16, 32, 64), precision, _gap, target=1.4
        )


def fill(precision: str, tiny: bool) -> list[Row]:
    """One text a call, as in a user's loop. The three take turns on each."""
    model, peer_model = (loaded(transformers.AutoModelForMaskedLM, parts.ROBERTA, p) for p in ("fp32", precision))
    tokenizer = transformers.AutoTokenizer.from_pretrained(parts.ROBERTA)

    @torch.inference_mode()
    def peer(text):
        inputs = tokenizer(text, return_tensors="pt")
        logits = peer_model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
        return [tokenizer.decode(token) for token in logits.log_softmax(-1).topk(5).indices[0]]

    ours = functools.partial(tunefork.fill, device="cpu", precision=precision)
    jobs = [
        peer,
        functools.partial(ours, model=model, tokenizer=tokenizer),
        functools.partial(ours, model=parts.ROBERTA),
    ]
    calls = [[timed(job, text)[:2] for job in jobs] for text in parts.last_word_masked(2 if tiny else 61)]
    theirs, by_model, by_name = (Timed(*mean) for mean in np.mean(calls[1:], axis=0).tolist())
    return [
        row(f"One `fill` call, {how}", "`transformers`", theirs, found, precision=precision, target=1.5)
        for how, found in (("a loaded model", by_model), ("by name", by_name))
    ]


def classify(precision: str, tiny: bool) -> list[Row]:
    """One text a call, as in a user's loop, with a classifier in a folder. The two take turns on each."""
    model = loaded(transformers.AutoModelForSequenceClassification, parts.JUDGE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(parts.JUDGE)

    @torch.inference_mode()
    def peer(text):
        return model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1).argmax().item()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model.save_pretrained(folder), tokenizer.save_pretrained(folder)
        model.to(DTYPES[precision])

        def ours(text):
            return tunefork.classify([text], model=folder, device="cpu", precision=precision)

        texts = parts.texts(parts.sentences(2 if tiny else 61))
        calls = [[timed(job, text)[:2] for job in (peer, ours)] for text in texts]
    theirs, by_name = (Timed(*mean) for mean in np.mean(calls[1:], axis=0).tolist())
    return [row("One `classify` call, by name", "`transformers`", theirs, by_name, precision=precision, target=1)]


def _scorers(peer_class, auto_class, name: str, precision: str, **options):
    """minicons and tunefork, each as a function from texts to their log-probabilities."""
    model, peer_model = (loaded(auto_class, name, p) for p in ("fp32", precision))
    tokenizer, peer_tokenizer = (transformers.AutoTokenizer.from_pretrained(name) for _ in range(2))
    peer_tokenizer.batch_encode_plus = peer_tokenizer.__call__  # minicons needs it, and transformers 5 has dropped it
    scorer = peer_class(peer_model, "cpu", tokenizer=peer_tokenizer)

    def peer(texts, batch_size):
        order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])  # so that batches hold little padding
        found = np.empty(len(texts))
        for numbers in np.split(order, range(batch_size, len(order), batch_size)):
            batch = [texts[number] for number in numbers]
            found[numbers] = scorer.sequence_score(batch, reduction=lambda each: each.float().sum().item(), **options)
        return found

    def ours(texts, precision):
        result = tunefork.score(texts, model=model, tokenizer=tokenizer, device="cpu", precision=precision)
        return np.array([one["logprob"] for one in result.output])

    return peer, ours


def _gap(found: Race) -> str:
    return f"no value differs by more than {np.abs(found.ours.result - found.peer.result).max():.1e}"


def _compare(work, peer_name, peer, ours, texts, batch_sizes, precision, describe, *, target) -> list[Row]:
    """`peer(texts, batch_size)` beside `ours(texts, precision)`, after a call of each that warms up."""
    peer([min(texts, key=len)], 1), ours([min(texts, key=len)], precision)
    found = race(functools.partial(peer, texts), functools.partial(ours, texts, precision), batch_sizes)
    has_int8 = precision == "fp32" and int8.usable()
    int8_time = timed(ours, texts, "int8").seconds if has_int8 else None
    remark = f"the peer in batches of {found.batch_size}; {describe(found)}"
    others = {"precision": precision, "int8_time": int8_time, "remark": remark, "target": target, "headline": True}
    return [row(work, peer_name, found.peer, found.ours, **others)]
