"""The stand-in must refuse what DirectML lacks, or the tests that run on it prove nothing."""

import pytest
import torch
import torch.nn.functional as F

import tunefork
from tests.directml.stand_in import DEVICE
from tunefork.runtime.placement import move, saveable

GAPS = {
    "inference_mode": lambda x: torch.inference_mode()(torch.mul)(x, x),
    "autocast": lambda x: torch.autocast(x.device.type, torch.bfloat16),
    "bfloat16": lambda x: x.bfloat16(),
    "float64": lambda x: x.double(),
    "(?i)generator": lambda x: torch.Generator(x.device),
    "_thnn_fused_lstm_cell": lambda x: torch.nn.LSTM(3, 2).to(x.device)(x),
    "_thnn_fused_gru_cell": lambda x: torch.nn.GRU(3, 2).to(x.device)(x),
    "float times bool": lambda x: x * (x > 0),
    "unreduced loss": lambda x: F.cross_entropy(x, x.argmax(1), reduction="none").sum().backward(),
    "_fused_adamw_": lambda x: (x.sum().backward(), torch.optim.AdamW([x], fused=True).step()),
    "searchsorted": lambda x: torch.searchsorted(x.detach(), x.detach()),
    "an address": lambda x: x.data_ptr(),
    "another type": lambda x: x.detach().view(torch.int32),
    "left on the CPU": lambda x: x.index_select(0, torch.tensor([0, 1])),
}


@pytest.mark.parametrize("message", GAPS)
def test_what_directml_lacks_raises_on_the_stand_in_and_still_works_on_the_cpu(card, message):
    GAPS[message](torch.ones(2, 3, requires_grad=True))
    with pytest.raises(RuntimeError, match=message):
        GAPS[message](torch.ones(2, 3, device=DEVICE, requires_grad=True))


@pytest.mark.parametrize(
    "operator",
    [
        lambda x, index: x.index_add(0, index, x[:3] + 1, alpha=2),
        lambda x, index: x.clone().index_add_(-1, index, x[..., :3]),
        lambda x, index: x[:, 0, 0].index_add(0, index, x[0, :3, 0]),
        lambda x, index: x.index_add(1, index[:0], x[:, :0]),
        lambda x, index: index.index_add(0, index, index),
        lambda x, index: x.clone().lerp_(x * x, 0.1),
        lambda x, index: x.roll([1, -7], [0, 2]),
        lambda x, index: x.roll(3, 1),
        lambda x, index: x.roll(5),
    ],
)
def test_the_operators_that_tunefork_supplies_give_what_pytorch_gives(card, operator):
    x, index = torch.linspace(-1, 1, 60).view(4, 3, 5), torch.tensor([2, 0, 2])
    device = tunefork.device("directml")
    torch.testing.assert_close(operator(x.to(device), index.to(device)).cpu(), operator(x, index))


def test_tied_weights_stay_tied_on_the_way_there_and_back(card):
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
        model[1].weight = model[0].weight
        return model

    plain = tied().to(DEVICE)
    assert plain[0].weight is not plain[1].weight
    moved = move(tied(), DEVICE)
    assert moved[0].weight is moved[1].weight and moved[0].weight.device == DEVICE
    back = saveable(moved)
    assert back[0].weight is back[1].weight and back[0].weight.is_cpu and moved[1].bias.device == DEVICE
