"""Products that are fused, and a policy whose frozen layers run in int8."""

import numpy as np
import pytest
import torch

from tests import tiny
from tunefork.generation.objective import sample_loss
from tunefork.generation.options import Sampling
from tunefork.generation.sampler import Sampler
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import packed
from tunefork.models.packing import pack
from tunefork.runtime import int8
from tunefork.runtime.devices import Compute
from tunefork.training.weights import frozen_twin

needs_int8 = pytest.mark.skipif(not int8.usable(), reason="this PyTorch has no int8 products")
ROW = list(range(3, 20))


@torch.no_grad()
def error(model, dtype):
    """Of the logits, relative to their spread."""
    runner, batch = CausalModel(model, Compute(tiny.CPU.device, dtype)), pack([ROW], tiny.CPU.device)
    with packed():
        found = runner.head(runner.states(batch, torch.arange(len(ROW))))
    expected = model(torch.tensor([ROW])).logits[0]
    return float((found - expected).std() / expected.std())


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 1e-4), pytest.param(torch.int8, 0.1, marks=needs_int8)])
@pytest.mark.parametrize("changed", ["v_proj.base_layer.weight", "k_proj.base_layer.bias", "up_proj.lora_B"])
def test_a_fused_copy_follows_each_of_its_weights_and_adapters(dtype, most, changed):
    model = tiny.with_lora(tiny.causal("qwen2"))
    assert error(model, dtype) < most
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter) * (changed in name))
    assert error(model, dtype) < most


@needs_int8
@pytest.mark.parametrize("taped", [False, True])
def test_a_policy_on_an_int8_trunk_is_scored_as_it_sampled_and_starts_at_its_reference(taped):
    model = tiny.with_lora(tiny.causal("llama", num_hidden_layers=3))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("lora" in name and "layers.2." in name)
    sampler = Sampler(CausalModel(model, tiny.CPU, int8_trunk=True), Sampling(top_p=1), [], 6)
    tape = sampler.tape_for([ROW], 4) if taped else None
    groups = sampler.sample([ROW], 4, [(0,)], tape=tape)
    reference = CausalModel(frozen_twin(model, torch.float32), tiny.CPU)
    loss = sample_loss(sampler, reference, 0.1, [ROW], groups, np.array([[0.0, 1, 2, 3]]), tape)
    in_floats = CausalModel(model, tiny.CPU).logprobs([ROW] * 4, [one.tokens for one in groups[0]])
    rounding = sum(abs(float(row.sum()) - one.logprob) for row, one in zip(in_floats, groups[0], strict=True))
    assert loss.metrics["logprob_gap"][0] < rounding / 10 and rounding > 1e-3
    assert loss.metrics["kl"][0] == pytest.approx(0, abs=1e-5)
