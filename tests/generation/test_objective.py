"""The estimator against the exact gradient, by enumerating every sequence of a tiny model."""

import itertools

import numpy as np
import pytest
import torch
import transformers

from tests import tiny
from tunefork.generation import sampler as sampler_module
from tunefork.generation.objective import sample_loss
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sample, Sampler, pack_kept
from tunefork.models import head
from tunefork.models.causal import CausalModel
from tunefork.models.fast import decoder, onednn
from tunefork.training.weights import frozen_twin

VOCABULARY, STOP, LONGEST, PROMPT = 4, 0, 2, [1, 3]
SAMPLINGS = [
    Sampling(top_p=1.0),
    Sampling(temperature=0.7, top_p=0.9),
    Sampling(temperature=1.5, top_p=0.95, top_k=3, repetition_penalty=1.4),
]


def next_token_probabilities(model, ids, sampling):
    """Differentiable, with the kept set taken from the logits processors of `transformers`."""
    logits = model(torch.tensor([ids])).logits[0, -1]
    seen = torch.isin(torch.arange(len(logits)), torch.tensor(ids))
    penalised = torch.where(logits < 0, logits * sampling.repetition_penalty, logits / sampling.repetition_penalty)
    shaped = torch.where(seen, penalised, logits) / sampling.temperature
    cut = shaped.detach()[None]
    if sampling.top_k:
        cut = transformers.TopKLogitsWarper(sampling.top_k)(None, cut)
    if sampling.top_p < 1:
        cut = transformers.TopPLogitsWarper(sampling.top_p)(None, cut)
    return shaped.masked_fill(cut[0].isinf(), -torch.inf).softmax(-1)


def every_sample(model, sampling, tokens=(), probability=1.0, kept=()):
    """(differentiable probability, sample) of all that can be drawn."""
    if len(tokens) == LONGEST or STOP in tokens:
        bits = pack_kept(torch.stack(kept)) if sampling.truncates else None
        return [(probability, Sample(list(tokens), STOP in tokens, probability.log().item(), bits))]
    step = next_token_probabilities(model, [*PROMPT, *tokens], sampling)
    return [
        found
        for token in step.nonzero().flatten().tolist()
        for found in every_sample(model, sampling, (*tokens, token), probability * step[token], (*kept, step.detach()))
    ]


def reward_of(sample):
    return float(np.random.default_rng(sample.tokens).normal() + len(sample.tokens))


def divergence_along(model, reference, sample):
    ids = torch.tensor([PROMPT + sample.tokens[:-1]])
    ours, theirs = (each(ids).logits[0, len(PROMPT) - 1 :].log_softmax(-1) for each in (model, reference))
    return (ours.exp() * (ours - theirs.detach())).sum()


def flat_gradient(model, loss):
    """`loss` is a function, since `sample_loss` gives the head its gradient as it runs."""
    model.zero_grad()
    loss().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("kl", [0.0, 0.3])
@pytest.mark.parametrize("sampling", SAMPLINGS, ids=["plain", "temperature and top-p", "everything"])
def test_the_mean_of_the_estimator_over_all_groups_is_the_exact_gradient(sampling, kl):
    model, reference = (tiny.causal(vocabulary=VOCABULARY, seed=seed, num_hidden_layers=1) for seed in (3, 4))
    outcomes = every_sample(model, sampling)
    assert 3 < len(outcomes) <= (12 if sampling.truncates else 13)
    exact = flat_gradient(
        model,
        lambda: sum(-p * reward_of(s) + kl * p.detach() * divergence_along(model, reference, s) for p, s in outcomes),
    )

    sampler = Sampler(CausalModel(model, tiny.CPU), sampling, [STOP], LONGEST)
    frozen = CausalModel(reference.requires_grad_(False), tiny.CPU) if kl else None

    def loss_of(group):
        loss = sample_loss(sampler, frozen, kl, [PROMPT], [group], np.array([[reward_of(s) for s in group]]))
        return loss.total

    mean = sum(
        p.item() * q.item() * flat_gradient(model, lambda group=(first, second): loss_of(group)) / 2
        for (p, first), (q, second) in itertools.product(outcomes, repeat=2)
    )
    assert exact.norm() > 0.1
    torch.testing.assert_close(mean, exact, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_the_sampler_draws_from_the_distribution_that_was_enumerated(sampling):
    model = tiny.causal(vocabulary=VOCABULARY, seed=3, num_hidden_layers=1)
    expected = {tuple(sample.tokens): sample for _, sample in every_sample(model, sampling)}
    sampler = Sampler(CausalModel(model, tiny.CPU), sampling, [STOP], LONGEST)
    (drawn,) = sampler.sample([PROMPT], 4000, [(0,)], record=True)
    for tokens, sample in expected.items():
        alike = [found for found in drawn if tuple(found.tokens) == tokens]
        assert len(alike) / len(drawn) == pytest.approx(np.exp(sample.logprob), abs=0.025)
        for found in alike[:1]:
            assert found.logprob == pytest.approx(sample.logprob, abs=1e-4)
            assert found.complete == sample.complete
            assert found.kept is sample.kept or torch.equal(found.kept, sample.kept)
    assert {tuple(sample.tokens) for sample in drawn} <= set(expected)


@pytest.mark.parametrize("most_rows", [128, 4, 2], ids=["one batch", "a batch a prompt", "split prompts"])
@pytest.mark.parametrize(("family", "lora"), [("gpt2", False), ("llama", False), ("gpt2", True)])
def test_a_tape_gives_the_same_gradients_without_a_forward_product(family, lora, most_rows, monkeypatch):
    monkeypatch.setattr(sampler_module, "CPU_ROWS", most_rows)
    monkeypatch.setattr(head, "CPU_CHUNK_LOGITS", 200)
    model = tiny.with_lora(tiny.causal(family)) if lora else tiny.causal(family)
    reference = CausalModel(tiny.causal(family, seed=1).requires_grad_(False), tiny.CPU)
    sampler = Sampler(CausalModel(model, tiny.CPU, trains=True), Sampling(1.5, 0.9), range(8), 6)
    prompts, rewards = [[9], [15, 16, 17, 18], [11, 12]], np.arange(9.0).reshape(3, 3) ** 2 / 20
    tape = sampler.tape_for(prompts, 3)
    groups = sampler.sample(prompts, 3, [(0,), (1,), (2,)], record=True, tape=tape)
    assert len({len(sample.tokens) for group in groups for sample in group}) > 2
    layers, matmul, calls = len(tape.outputs), onednn.matmul, []
    monkeypatch.setattr(onednn, "matmul", lambda *parts: calls.append(1) or matmul(*parts))

    def found(tape):
        model.zero_grad()
        calls.clear()
        loss = sample_loss(sampler, reference, 0.3, prompts, groups, rewards, tape)
        loss.total.backward()
        return (loss.total, [p.grad for p in model.parameters() if p.requires_grad]), len(calls)

    (taped, fewer), (expected, more) = found(tape), found(None)
    torch.testing.assert_close(taped, expected, rtol=1e-3, atol=1e-4)
    assert more - fewer >= layers > 8


@pytest.mark.parametrize(("taped", "dropout"), [(False, True), (True, False)], ids=["dropout", "taped"])
@pytest.mark.parametrize(("family", "lora"), [("gpt2", False), ("llama", True), ("qwen3", False)])
def test_a_large_pass_saves_less_for_the_same_gradients_and_products(family, lora, taped, dropout, monkeypatch):
    model = tiny.causal(family, num_hidden_layers=3)
    model = tiny.with_lora(model) if lora else model
    sampler = Sampler(CausalModel(model, tiny.CPU, trains=True), Sampling(1.5, 0.9), range(8), 6)
    prompts, rewards = [[9], [15, 16, 17, 18], [11, 12]], np.arange(9.0).reshape(3, 3) ** 2 / 20
    matmul, calls, saved = onednn.matmul, [], []
    monkeypatch.setattr(onednn, "matmul", lambda *parts: calls.append(1) or matmul(*parts))

    def found():
        model.eval().zero_grad()
        tape = sampler.tape_for(prompts, 3) if taped else None
        groups = sampler.sample(prompts, 3, [(0,), (1,), (2,)], record=True, tape=tape)
        model.train(dropout), torch.manual_seed(0), calls.clear(), saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(1) or one, lambda one: one):
            loss = sample_loss(sampler, None, 0, prompts, groups, rewards, tape)
        loss.total.backward()
        return [p.grad for p in model.parameters() if p.requires_grad], len(calls), len(saved)

    *expected, more = found()
    monkeypatch.setattr(decoder, "MOST_KEPT_STATES", 0)
    *lean, fewer = found()
    torch.testing.assert_close(lean, expected)
    assert fewer < more / 2


@pytest.mark.parametrize("taped", [False, True])
def test_adapters_on_the_last_layers_get_the_gradients_of_a_pass_through_all_layers(taped, monkeypatch):
    model = tiny.with_lora(tiny.causal("llama", num_hidden_layers=3))
    for layer in model.base_model.model.model.layers[:2]:
        layer.requires_grad_(False)
    reference = CausalModel(frozen_twin(model, torch.float32), tiny.CPU)
    with torch.no_grad():
        for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
            parameter.mul_(2)
    sampler = Sampler(CausalModel(model, tiny.CPU, trains=True), Sampling(1.5, 0.9), range(8), 6)
    prompts, rewards = [[9], [15, 16, 17, 18], [11, 12]], np.arange(9.0).reshape(3, 3) ** 2 / 20
    tape = sampler.tape_for(prompts, 3) if taped else None
    groups = sampler.sample(prompts, 3, [(0,), (1,), (2,)], record=True, tape=tape)

    def found(tape):
        model.zero_grad()
        loss = sample_loss(sampler, reference, 0.3, prompts, groups, rewards, tape)
        loss.total.backward()
        return loss.total, [p.grad for p in model.parameters() if p.requires_grad]

    assert sampler.model.frozen_layers == 2
    short = found(tape)
    monkeypatch.setattr(CausalModel, "frozen_layers", 0)
    torch.testing.assert_close(short, found(None), rtol=1e-3, atol=1e-4)


def drawn_loss(family, compute, rewards, kl, taped=False):
    model = tiny.causal(family)
    reference = CausalModel(frozen_twin(model, compute.dtype), compute)
    sampler = Sampler(CausalModel(model, compute), Sampling(0.8, 0.8, 0, 1.2), [STOP], 6)
    prompts = [[5, 6, 7], [8]]
    tape = sampler.tape_for(prompts, 3) if taped else None
    groups = sampler.sample(prompts, 3, [(0,), (1,)], record=True, tape=tape)
    loss = sample_loss(sampler, reference, kl, prompts, groups, np.array(rewards), tape)
    loss.total.backward()
    return loss, torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("compute", [tiny.CPU, tiny.BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox"])
def test_equal_rewards_before_the_first_update_give_exactly_no_kl_and_no_gradient(family, compute):
    loss, gradient = drawn_loss(family, compute, [[0.7, 0.7, 0.7], [0.1, np.nan, 0.1]], kl=0.5, taped=True)
    assert loss.metrics["kl"][0] == 0
    assert loss.count == 5
    assert not gradient.any()


@pytest.mark.parametrize(("compute", "tolerance"), [(tiny.CPU, 1e-4), (tiny.BF16, 0.2)], ids=["fp32", "bf16"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox"])
def test_training_scores_samples_as_the_sampler_did(family, compute, tolerance):
    loss, gradient = drawn_loss(family, compute, [[0.0, 1.0, 0.5], [1.0, 0.0, np.nan]], kl=0.1)
    gap, count = loss.metrics["logprob_gap"]
    assert gap / count < tolerance
    assert gradient.isfinite().all() and gradient.any()
