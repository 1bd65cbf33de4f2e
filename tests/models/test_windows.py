"""Sliding windows on the fast path, on rows that are longer than the window."""

import pytest
import torch

from tests import tiny
from tests.models.test_causal import CONTINUATIONS, PROMPTS, assert_same_loss_and_gradients, plain_logprobs
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models import causal
from tunefork.models.causal import CausalModel
from tunefork.models.head import pick_logprobs
from tunefork.models.packing import pack_continuations
from tunefork.runtime import int8
from tunefork.runtime.devices import Compute

FIRST_LAYER = {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}
OPTIONS = {"mistral": {}, "qwen2": FIRST_LAYER, "qwen3": FIRST_LAYER, "gemma3_text": {}}


@pytest.fixture(params=OPTIONS)
def model(request):
    return tiny.causal(request.param, sliding_window=3, **OPTIONS[request.param])


def fast(model, compute=tiny.CPU):
    runner = CausalModel(model, compute)
    assert runner.decoder is not None
    return runner


def scores(runner):
    contexts = [prompt for prompt in PROMPTS for _ in range(2)]
    return torch.cat(runner.logprobs(contexts, [row for group in CONTINUATIONS for row in group]))


@pytest.mark.parametrize("adapt", [lambda model: model, tiny.with_lora], ids=["whole", "lora"])
def test_scores_and_gradients_are_those_of_transformers(model, adapt):
    model = adapt(model)
    torch.testing.assert_close(scores(fast(model)), plain_logprobs(model).detach(), rtol=1e-4, atol=1e-4)
    assert_same_loss_and_gradients(model, fast(model))


@pytest.mark.parametrize("shares", [False, True])
@torch.no_grad()
def test_cached_decoding_forgets_the_prompt_and_then_its_own_first_tokens(model, shares, monkeypatch):
    monkeypatch.setattr(causal, "LEAST_SHARED_TOKENS", 0 if shares else 1000)
    decoding = fast(model).start(PROMPTS, 2, 5)
    rows = [list(prompt) for prompt in PROMPTS for _ in range(2)]
    for step, kept in enumerate(([0, 1, 2, 3, 4, 5], [5, 1, 4, 3], [0, 1, 3], [0, 1, 2], [2, 0])):
        decoding.keep(torch.tensor(kept))
        rows = [[*rows[row], 20 + 5 * step + number] for number, row in enumerate(kept)]
        decoding.advance(torch.tensor([row[-1] for row in rows]))
        expected = torch.stack([model(torch.tensor([row])).logits[0, -1] for row in rows])
        torch.testing.assert_close(decoding.logits, expected, rtol=1e-4, atol=1e-4)


def test_a_pass_that_reads_the_samplers_tape_has_the_gradients_of_transformers(model):
    model = tiny.with_lora(model)
    runner = fast(model)
    sampler = Sampler(runner, Sampling(), [], 5)
    tape = sampler.tape_for(PROMPTS, 2)
    groups = [[one.tokens for one in group] for group in sampler.sample(PROMPTS, 2, [[0], [1], [2]], tape=tape)]
    batch, at = pack_continuations(PROMPTS, groups, tiny.CPU.device)
    with tape.at(tape.places_of(groups)):
        states = runner.states(batch, at)
    found = tiny.gradients(model, pick_logprobs(runner.head(states), torch.tensor(groups).flatten()).sum())
    expected = tiny.gradients(model, plain_logprobs(model, groups).sum())
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8], ids=["bf16", "int8"])
@torch.no_grad()
def test_lower_precisions_score_and_decode_close_to_transformers(model, dtype):
    if dtype == torch.int8 and not int8.usable():
        pytest.skip("this PyTorch has no int8 products")
    runner = fast(model, Compute(tiny.CPU.device, dtype))
    assert (scores(runner) - plain_logprobs(model)).abs().mean() < 0.08
    decoding = runner.start(PROMPTS, 1, 1)
    decoding.advance(torch.tensor([5, 5, 5]))
    expected = torch.stack([model(torch.tensor([[*row, 5]])).logits[0, -1] for row in PROMPTS])
    assert (decoding.logits - expected).norm() < 0.1 * expected.norm()
