"""Sampling beside CTranslate2 and `embed` beside ONNX Runtime, each at the best of several settings.

Converting and quantising a model is timed on neither side.
"""

import functools
import math
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

import tunefork
from benchmarks import parts
from benchmarks.inference import TOKENS, loaded
from benchmarks.results import Row
from benchmarks.timing import race, row
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.runtime.devices import choose_compute


def sampling(precision: str, tiny: bool) -> list[Row]:
    """Every sample has the same number of tokens. There is no top-p, for which the peer sorts the vocabulary."""
    import ctranslate2

    name, tokens = (parts.SMOLLM2_CHAT, 2) if tiny else (parts.WRITER, TOKENS)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), loaded(transformers.AutoModelForCausalLM, name)
    texts, cores = parts.texts(parts.intents_file("transfers/train")), torch.get_num_threads()
    lists = ["Messages:\n" + "".join(f"- {text}\n" for text in texts[8 * n : 8 * n + 8]) + "-" for n in range(4)]
    sampler = Sampler(CausalModel(model, choose_compute("cpu", precision)), Sampling(1.0, 1.0), [], tokens)
    options = {"sampling_topk": 0, "min_length": tokens, "max_length": tokens, "include_prompt_in_result": False}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        converted, kind = ctranslate2.converters.TransformersConverter(name).convert(f"{folder}/model"), precision
        engines = {
            workers: ctranslate2.Generator(
                converted,
                compute_type=kind.replace("fp", "float"),
                inter_threads=workers,
                intra_threads=cores // workers,
            )
            for workers in (1, cores)
        }
    torch.set_num_threads(cores)  # making an engine sets OpenMP's count, which PyTorch shares

    def in_batches(prompts, copies, workers):
        size = math.ceil(len(prompts) / workers)
        return engines[workers].generate_batch(prompts, max_batch_size=size, num_hypotheses=copies, **options)

    def by_prompt(prompts, copies, workers):
        """Its static prompt is computed once for all the copies."""
        generate = functools.partial(engines[workers].generate_batch, asynchronous=True, cache_static_prompt=False)
        started = [generate([one[-1:]] * copies, static_prompt=one[:-1], **options) for one in prompts]
        return [sample.result() for samples in started for sample in samples]

    rows, works = [], {"short": (texts[:16], 4, in_batches), "long": (lists, 16, by_prompt)}
    for kind, (prompts, copies, peer) in works.items():
        ids = tokenizer(prompts[: 1 if tiny else None])["input_ids"]
        sampler.sample([ids[0][:2]], 1, [[0]])
        theirs = functools.partial(peer, list(map(tokenizer.convert_ids_to_tokens, ids)), copies)
        found = race(theirs, functools.partial(sampler.sample, ids, copies, [[0]] * len(ids)), tuple(engines))
        remark = f"the peer with {found.batch_size} of its workers"
        remark += f"; {_perplexity_change(model, tokenizer, tiny)}" if (kind, precision) == ("short", "int8") else ""
        others = {"precision": precision, "remark": remark, "target": 1.2, "headline": True}
        rows.append(row(f"Sampling from {kind} prompts", "CTranslate2", found.peer, found.ours, **others))
    return rows


def embed(precision: str, tiny: bool) -> list[Row]:
    """The peer's graph has its attention, norms and activations fused by its own optimizer, and is then quantised."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    texts, tokenizer = (
        parts.distinct_sentences(4 if tiny else 1200),
        transformers.AutoTokenizer.from_pretrained(parts.MINILM),
    )
    model, settings = loaded(transformers.AutoModel, parts.MINILM), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "model.onnx")
        optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "bert").save_model_to_file(
            str(file)
        )
        if precision == "int8":
            quantize_dynamic(file, file := Path(folder, "int8.onnx"), extra_options={"DefaultTensorType": 1})
        session = onnxruntime.InferenceSession(file, settings)

    def peer(batch_size):
        order, vectors = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]]), np.empty((len(texts), 384))
        for some in np.split(order, range(batch_size, len(order), batch_size)):
            inputs = tokenizer([texts[number] for number in some], padding=True, return_tensors="np")
            vectors[some] = (session.run(None, dict(inputs))[0] * inputs["attention_mask"][..., None]).sum(1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def ours(precision=precision):
        options = {"pooling": "mean", "normalize": True, "device": "cpu", "precision": precision}
        return tunefork.embed(texts, model=model, tokenizer=tokenizer, **options).output

    with mock.patch("tunefork.models.loading.model.forget_copies"):  # or each call would quantise the weights again
        peer(64), ours()
        found, exact = race(peer, ours, (16, 32, 64)), ours("fp32")
    cosines = " and ".join(f"{(side.result * exact).sum(1).mean():.4f}" for side in (found.peer, found.ours))
    remark = f"the peer in batches of {found.batch_size}; a mean cosine to the fp32 vectors of {cosines}"
    others = {"precision": precision, "remark": remark, "target": 1.2, "headline": precision == "int8"}
    return [row("`embed` with MiniLM", "ONNX Runtime", found.peer, found.ours, **others)]


def _perplexity_change(model, tokenizer, tiny: bool) -> str:
    texts = [line for line in parts.wikitext("valid").splitlines() if len(line) > 300][: 1 if tiny else 10]
    exact, rounded = (
        tunefork.score(texts, model=model, tokenizer=tokenizer, device="cpu", precision=precision).perplexity
        for precision in ("fp32", "int8")
    )
    return f"int8 changes tunefork's perplexity on WikiText-2 by {rounded / exact - 1:+.1%}"
