"""Sampling beside CTranslate2 and `embed` beside ONNX Runtime, each at the best of several settings.

Converting and quantising a model is timed on neither side.
"""

import functools
import itertools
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
from benchmarks.suite import in_own_process
from benchmarks.timing import Timed, race, row, timed
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.runtime.devices import choose_compute

SHORT_COPIES, LONG_COPIES = 4, 16


def sampling(precision: str, tiny: bool) -> list[Row]:
    """Every sample has the same number of tokens. There is no top-p, for which the peer sorts the vocabulary.

    Each engine has a process of its own: in one they share OpenMP, whose threads sleep sooner the more there are.
    """
    import ctranslate2

    name, tokens = (parts.SMOLLM2_CHAT, 2) if tiny else (parts.WRITER, TOKENS)
    tokenizer, cores = transformers.AutoTokenizer.from_pretrained(name), torch.get_num_threads()
    texts, some = parts.texts(parts.intents_file("transfers/train")), slice(1 if tiny else None)
    lists = ["Messages:\n" + "".join(f"- {text}\n" for text in texts[8 * n : 8 * n + 8]) + "-" for n in range(4)]
    short, long = (tokenizer(prompts[some])["input_ids"] for prompts in (texts[:16], lists))
    spelled = [list(map(tokenizer.convert_ids_to_tokens, ids)) for ids in (short, long)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        converted = ctranslate2.converters.TransformersConverter(name).convert(f"{folder}/model")
        theirs = {
            workers: in_own_process(_by_ctranslate2, converted, precision, workers, cores // workers, tokens, *spelled)
            for workers in (1, cores)
        }
    ours, rows = in_own_process(_by_tunefork, name, precision, tokens, short, long), []
    for kind in ours:
        peer, workers = min((times[kind], workers) for workers, times in theirs.items())
        remark = f"the peer with {workers} of its workers"
        remark += f"; {_perplexity_change(name, tiny)}" if (kind, precision) == ("short", "int8") else ""
        others = {"precision": precision, "remark": remark, "target": 1.2, "headline": True}
        rows.append(row(f"Sampling from {kind} prompts", "CTranslate2", peer, ours[kind], **others))
    return rows


def _by_ctranslate2(
    folder: str, precision: str, workers: int, threads: int, tokens: int, short: list, long: list
) -> dict[str, Timed]:
    import ctranslate2

    kind = precision.replace("fp", "float")
    engine = ctranslate2.Generator(folder, compute_type=kind, inter_threads=workers, intra_threads=threads)
    options = {"sampling_topk": 0, "min_length": tokens, "max_length": tokens, "include_prompt_in_result": False}
    generate = functools.partial(engine.generate_batch, cache_static_prompt=False, **options)

    def in_batches():
        generate(short, max_batch_size=math.ceil(len(short) / workers), num_hypotheses=SHORT_COPIES)

    def by_prompt():
        """Its static prompt is computed once for all the copies."""
        started = [generate([one[-1:]] * LONG_COPIES, static_prompt=one[:-1], asynchronous=True) for one in long]
        for sample in itertools.chain.from_iterable(started):
            sample.result()

    generate([short[0][:2]] * workers, max_batch_size=1)
    return {"short": timed(in_batches), "long": timed(by_prompt)}


def _by_tunefork(name: str, precision: str, tokens: int, short: list, long: list) -> dict[str, Timed]:
    """The better of two rounds, as the peer gets the better of two settings."""
    model = CausalModel(loaded(transformers.AutoModelForCausalLM, name), choose_compute("cpu", precision))
    sampler = Sampler(model, Sampling(1.0, 1.0), [], tokens)
    sampler.sample([short[0][:2]], 1, [[0]])
    return {
        kind: min(timed(sampler.sample, ids, copies, [[0]] * len(ids))._replace(result=None) for _ in range(2))
        for kind, ids, copies in (("short", short, SHORT_COPIES), ("long", long, LONG_COPIES))
    }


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


def _perplexity_change(name: str, tiny: bool) -> str:
    texts = [line for line in parts.wikitext("valid").splitlines() if len(line) > 300][: 1 if tiny else 10]
    exact, rounded = (
        tunefork.score(texts, model=name, device="cpu", precision=precision).perplexity
        for precision in ("fp32", "int8")
    )
    return f"int8 changes tunefork's perplexity on WikiText-2 by {rounded / exact - 1:+.1%}"
