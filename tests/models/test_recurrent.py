import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tunefork import BiRNN
from tunefork.models import recurrent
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


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("bias", "first"), [(True, False), (False, True)])
@pytest.mark.parametrize("cell", CELLS)
def test_a_copy_of_pytorchs_layer_gives_its_outputs_state_and_gradients_on_packed_rows(
    cell, bias, first, fused, monkeypatch
):
    monkeypatch.setattr(recurrent, "supports", lambda *_: fused)
    theirs = CELLS[cell](3, 4, 3, bias=bias, batch_first=first, dropout=0.5, bidirectional=True).double().eval()
    lengths, inputs = [2, 5, 1, 4], torch.randn((4, 6, 3) if first else (6, 4, 3)).double().requires_grad_()
    packed, state = theirs(pack_padded_sequence(inputs, lengths, batch_first=first, enforce_sorted=False))
    expected = pad_packed_sequence(packed, batch_first=first, total_length=6)[0], state
    ours = BiRNN.from_torch(theirs)
    found = ours(inputs, lengths, return_state=True)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(ours(inputs, lengths), expected[0])
    torch.testing.assert_close(*(torch.autograd.grad(one[1][-1].square().sum(), inputs) for one in (found, expected)))
    trainable = [sum(weight.numel() for weight in one.parameters() if weight.requires_grad) for one in (ours, theirs)]
    assert trainable[0] == trainable[1] and ours.dropout.p == 0.5


def test_the_state_can_be_asked_for_once_and_a_call_may_say_otherwise():
    inputs, theirs = torch.randn(2, 3, 5), nn.GRU(5, 4, batch_first=True, bidirectional=True)
    torch.testing.assert_close(BiRNN.from_torch(theirs, return_state=True)(inputs, [3, 3]), theirs(inputs))
    outputs, state = (layer := BiRNN(5, 4, return_state=True))(inputs, [3, 1])
    torch.testing.assert_close(state, torch.stack([outputs[[0, 1], [2, 0], :4], outputs[:, 0, 4:]]))
    torch.testing.assert_close(layer(inputs, [3, 1], return_state=False), outputs)


def test_an_empty_row_keeps_the_first_state():
    _, (outputs, memories) = BiRNN(3, 4, cell="lstm")(torch.randn(2, 3, 3), [0, 2], return_state=True)
    assert not outputs[:, 0].any() and not memories[:, 0].any() and memories[:, 1].all()


@pytest.mark.parametrize(
    "layer",
    [nn.GRU(3, 4), nn.LSTM(3, 4, bidirectional=True, proj_size=2), nn.RNN(3, 4, bidirectional=True), nn.GRUCell(3, 4)],
)
def test_a_layer_that_cannot_be_copied_is_refused(layer):
    with pytest.raises(TuneforkError, match="bidirectional=True and no proj_size"):
        BiRNN.from_torch(layer)
