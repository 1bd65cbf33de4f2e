"""Sampling beside `model.generate`, from models of real size with random weights. Ids go in and come out."""

import copy
import functools

import torch
import transformers
from transformers.initialization import no_init_weights

from benchmarks.results import Row
from benchmarks.timing import DTYPES, row, timed
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import forget_copies
from tunefork.runtime.devices import choose_compute

PROMPTS, PROMPT_TOKENS, SAMPLES, TOKENS, TOP_P = 8, 16, 4, 16, 0.9
SIZES = ("vocab_size", "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
TINY = (500, 2, 96, 64)
SHARED_KEYS = {"tie_word_embeddings": True, "num_key_value_heads": 8, "head_dim": 128}
ONE_KEY = {"tie_word_embeddings": True, "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}


def sampling(
    name: str, family: str, sizes: tuple, options: dict, target: float, precision: str, tiny: bool
) -> list[Row]:
    sizes = (*TINY, sizes[-1]) if tiny else sizes
    no_stops = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))  # so both sides do the same work
    model = _random(
        transformers.AutoConfig.for_model(family, **dict(zip(SIZES, sizes, strict=True)), **options, **no_stops)
    )
    peer_model = model if precision == "fp32" else copy.deepcopy(model).to(DTYPES[precision])
    ids, compute = torch.randint(sizes[0], (PROMPTS, PROMPT_TOKENS)), choose_compute("cpu", precision)

    def peer(prompts, tokens):
        settings = {"do_sample": True, "top_p": TOP_P, "top_k": 0, "num_return_sequences": SAMPLES}
        return peer_model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=tokens, **settings)

    def ours(prompts, tokens):
        sampler = Sampler(CausalModel(model, compute), Sampling(top_p=TOP_P), [], tokens)
        return sampler.sample(prompts.tolist(), SAMPLES, [[number] for number in range(len(prompts))])

    peer(ids[:1, :2], 1), ours(ids[:1, :2], 1)
    forget_copies(model.parameters())  # preparing the weights is part of the time
    times = [timed(side, ids, 2 if tiny else TOKENS) for side in (peer, ours)]
    return [row(f"Sampling from {name}", "`model.generate`", *times, precision=precision, target=target)]


def _random(config):
    """Each matrix repeats one random row, shifted: drawing every weight would take longer than the benchmark."""
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    model.tie_weights()
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            weight.copy_((0.02 * torch.randn(sum(weight.shape) - 1)).unfold(0, weight.shape[1], 1))
        else:
            weight.fill_(not name.endswith("bias"))
    return model


qwen3 = functools.partial(sampling, "Qwen3-0.6B", "qwen3", (151936, 28, 1024, 3072, 16), SHARED_KEYS, 1.5)
gemma3 = functools.partial(sampling, "Gemma 3 270M", "gemma3_text", (262144, 18, 640, 2048, 4), ONE_KEY, 1.5)
pythia = functools.partial(sampling, "Pythia-160M", "gpt_neox", (50304, 12, 768, 3072, 12), {}, 1)
