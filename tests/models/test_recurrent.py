import pytest
import torch
from torch import nn

from tunefork import BiRNN
from tunefork.models.recurrent import step_by_step
from tunefork.runtime.errors import TuneforkError

CELLS = {"gru": nn.GRU, "lstm": nn.LSTM}


@pytest.mark.parametrize("cell", CELLS)
def test_a_padded_row_gives_what_pytorchs_bidirectional_layer_gives_the_row_alone(cell):
    torch.manual_seed(0)
    ours, theirs = BiRNN(3, 4, cell=cell, layers=2), CELLS[cell](3, 4, 2, bidirectional=True)
    theirs.load_state_dict(
        {
            f"{name[:-1]}{depth}{suffix}": value
            for suffix, layers in (("", ours.forwards), ("_reverse", ours.backwards))
            for depth, layer in enumerate(layers)
            for name, value in layer.state_dict().items()
        }
    )
    lengths, inputs = [2, 5, 1, 0], torch.randn(4, 5, 3)
    inputs[0, 2:] = torch.nan
    outputs = ours(inputs.requires_grad_(), lengths)
    expected = torch.zeros(4, 5, 8)
    for row, length in enumerate(lengths[:3]):
        expected[row, :length] = theirs(inputs[row, :length])[0]
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(*(torch.autograd.grad(found.square().sum(), inputs) for found in (outputs, expected)))


@pytest.mark.parametrize("cell", CELLS)
def test_one_row_of_one_token_trains_with_dropout(cell):
    layer = BiRNN(3, 4, cell=cell, layers=2, dropout=0.1).train()
    outputs = layer(torch.ones(1, 1, 3), torch.tensor([1]))
    outputs.sum().backward()
    assert outputs.shape == (1, 1, 8) and all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize("cell", CELLS)
def test_the_elementary_operators_equal_the_fused_layer(cell):
    layer, inputs = CELLS[cell](3, 4, batch_first=True), torch.randn(2, 5, 3)
    torch.testing.assert_close(step_by_step(layer, inputs), layer(inputs)[0])


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [((2, 5, 3), [6, 1]), ((2, 5, 3), [-1, 1]), ((2, 5, 3), [1.5, 1]), ((2, 5, 3), [1]), ((5, 3), [5])],
)
def test_lengths_that_do_not_fit_are_refused(shape, lengths):
    with pytest.raises(TuneforkError, match="lengths"):
        BiRNN(3, 4)(torch.zeros(shape), lengths)
