"""Attention with dropout, on a device like MPS whose kernel has none."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.overrides import TorchFunctionMode

from tests import tiny
from tunefork.models.body import Body
from tunefork.models.device_gaps import scaled_dot_product_attention
from tunefork.models.packing import pack
from tunefork.runtime.placement import GAPS


class AsOnMps(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention and (args[4:5] or [kwargs.get("dropout_p")])[0]:
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout.")
        return function(*args, **kwargs)


@pytest.mark.parametrize("family", ["bert", "mpnet", "ernie"], ids=["fast", "with a bias", "plain"])
def test_training_does_not_ask_mps_for_dropout_and_a_replayed_pass_drops_the_same(family, monkeypatch):
    monkeypatch.setitem(GAPS, "cpu", GAPS["mps"])
    model = tiny.build(transformers.AutoModel, family, 20, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.5)
    body, batch = Body(model.train(), tiny.CPU), pack([[2, 9, 8, 3], [2, 7, 3]], tiny.CPU.device)

    def states(seed, *, gradients):
        torch.manual_seed(seed)
        with AsOnMps(), torch.set_grad_enabled(gradients):
            return body.states(batch)

    torch.testing.assert_close(states(0, gradients=False), states(0, gradients=True), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(states(0, gradients=False), states(1, gradients=False))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": torch.arange(5)[None] < 3},
        {"attn_mask": torch.linspace(-2, 2, 25).view(5, 5)},
    ],
)
def test_the_written_out_attention_gives_what_pytorch_gives_from_the_same_seed(options):
    parts, found = torch.randn(3, 2, 2, 5, 4), []
    for function in (scaled_dot_product_attention, F.scaled_dot_product_attention):
        torch.manual_seed(0)
        found.append(function(*parts, dropout_p=0.25, **options))
    torch.testing.assert_close(*found)
