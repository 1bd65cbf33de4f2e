"""A bidirectional GRU or LSTM that takes lengths."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import seeded, supports


class BiRNN(nn.Module):
    """A bidirectional GRU or LSTM for rows padded on the right. A padded row gives what the row gives alone.

    Args:
        input_size: The width of the inputs.
        hidden_size: The width of each direction; the outputs are twice as wide.
        cell: "gru" or "lstm".
        layers: How many layers to stack.
        dropout: Applied to the outputs of every layer but the last.
        batch_first: False for inputs and outputs of [longest, rows, width].
        return_state: Return the final state too. A call may say otherwise.
    """

    batch_first, return_state = True, False  # for a layer that was pickled without them

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        cell: Literal["gru", "lstm"] = "gru",
        layers: int = 1,
        dropout: float = 0.0,
        batch_first: bool = True,
        return_state: bool = False,
    ) -> None:
        super().__init__()
        if cell not in ("gru", "lstm"):
            raise TuneforkError(f"unknown cell {cell!r}", "Use 'gru' or 'lstm'.")
        if min(input_size, hidden_size, layers) < 1:
            raise TuneforkError(
                f"input_size is {input_size}, hidden_size {hidden_size} and layers {layers}", "Each must be at least 1."
            )
        kind = nn.GRU if cell == "gru" else nn.LSTM
        widths = [input_size, *[2 * hidden_size] * (layers - 1)]
        self.forwards = nn.ModuleList(kind(width, hidden_size, batch_first=True) for width in widths)
        self.backwards = nn.ModuleList(kind(width, hidden_size, batch_first=True) for width in widths)
        self.dropout = nn.Dropout(dropout)
        self.input_size, self.batch_first, self.return_state = input_size, batch_first, return_state

    @classmethod
    def from_torch(cls, layer: nn.GRU | nn.LSTM, *, return_state: bool = False) -> Self:
        """A copy of a bidirectional `nn.GRU` or `nn.LSTM`, with its weights and its `batch_first`."""
        if not (isinstance(layer, nn.GRU | nn.LSTM) and layer.bidirectional and not layer.proj_size):
            given = repr(layer) if isinstance(layer, nn.RNNBase) else f"a {type(layer).__name__}"
            advice = "It takes an nn.GRU or an nn.LSTM with bidirectional=True and no proj_size."
            raise TuneforkError(f"BiRNN.from_torch was given {given}", advice)
        cell: Literal["gru", "lstm"] = "gru" if isinstance(layer, nn.GRU) else "lstm"
        with seeded(0):
            ours = cls(layer.input_size, layer.hidden_size, cell=cell, layers=layer.num_layers, dropout=layer.dropout)
        ours.batch_first, ours.return_state = layer.batch_first, return_state
        ours.to(next(layer.parameters())).train(layer.training)
        for name, weight in ours.named_parameters():
            direction, depth, part = name.split(".")
            theirs = getattr(layer, part.removesuffix("0") + depth + "_reverse" * (direction == "backwards"), None)
            theirs = torch.zeros_like(weight) if theirs is None else theirs  # it was made with bias=False
            weight.requires_grad_(theirs.requires_grad).detach().copy_(theirs.detach())
        return ours

    def forward(self, inputs: Tensor, lengths: Tensor | Sequence[int], *, return_state: bool | None = None) -> Any:
        """[rows, longest, input_size] to [rows, longest, 2 * hidden_size], with zeros in place of the padding.

        The first half of an output has read the row up to that place, the second half from the row's end back to it.
        With `return_state`, the final state comes second, as PyTorch's layers give it for packed rows:
        [2 * layers, rows, hidden_size], or for an LSTM a pair of those, the outputs and the memories.
        """
        ends = self._checked(inputs, torch.as_tensor(lengths).cpu())[:, None]
        inputs = inputs if self.batch_first else inputs.transpose(0, 1)
        return_state = self.return_state if return_state is None else return_state
        rows, longest, _ = inputs.shape
        places = torch.arange(longest)
        padding = (places >= ends)[..., None].to(inputs.device)
        # Mirroring each row within its length leaves the padding on the right, where neither direction meets it first.
        mirror = torch.where(places < ends, ends - 1 - places, places) + torch.arange(rows)[:, None] * longest
        mirror = mirror.flatten().to(inputs.device)

        def mirrored(x: Tensor) -> Tensor:
            return x.flatten(0, 1).index_select(0, mirror).view(rows, longest, x.shape[2])

        finals: list[Tensor] = []

        def run(layer: Any, x: Tensor) -> Tensor:
            if not return_state:
                return layer(x)[0] if supports(x.device, "fused_recurrent") else step_by_step(layer, x)
            outputs, final = _with_final_state(layer, x, ends[:, 0].clamp(min=1))
            finals.append(final.masked_fill(padding[:, 0], 0))  # an empty row keeps the first state
            return outputs

        x = inputs.masked_fill(padding, 0)
        for depth, (forwards, backwards) in enumerate(zip(self.forwards, self.backwards, strict=True)):
            x = self.dropout(x) if depth else x
            x = torch.cat([run(forwards, x), mirrored(run(backwards, mirrored(x)))], dim=2)
        outputs = x.masked_fill(padding, 0)
        outputs = outputs if self.batch_first else outputs.transpose(0, 1).contiguous()
        if not return_state:
            return outputs
        state = torch.stack(finals, dim=1)
        return outputs, state[0] if len(state) == 1 else (state[0], state[1])

    def _checked(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        rows, places, order = (0, 1, "rows, longest") if self.batch_first else (1, 0, "longest, rows")
        if inputs.shape[2:] != (self.input_size,) or lengths.shape != (inputs.shape[rows],) or not inputs.numel():
            raise TuneforkError(
                f"inputs of shape {list(inputs.shape)} do not go with lengths of shape {list(lengths.shape)}",
                f"Inputs are [{order}, {self.input_size}] and not empty, and there is one length a row.",
            )
        if lengths.is_floating_point() or lengths.min() < 0 or lengths.max() > inputs.shape[places]:
            raise TuneforkError(
                f"the lengths run from {lengths.min().item()} to {lengths.max().item()}",
                f"They must be whole numbers from 0 to {inputs.shape[places]}, the length of the padded rows.",
            )
        return lengths.long()


def _with_final_state(layer: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """One direction's outputs, and its state at each row's end: [1, rows, hidden], or [2, ...] for an LSTM."""
    if supports(x.device, "fused_recurrent"):
        packed, final = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        outputs = pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])[0]
        return outputs, torch.cat(final) if isinstance(layer, nn.LSTM) else final
    states = torch.stack([torch.stack(state) for state in _states(layer, x)], dim=2)  # [1 or 2, rows, longest, hidden]
    last = torch.arange(len(x)) * x.shape[1] + lengths - 1
    return states[0], states.flatten(1, 2).index_select(1, last.to(x.device))


def step_by_step(layer: Any, x: Tensor) -> Tensor:
    """What one direction of an `nn.GRU` or `nn.LSTM` gives, from elementary operators."""
    return torch.stack([state[0] for state in _states(layer, x)], dim=1)


def _states(layer: Any, x: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """After each place: the output [rows, hidden] and, for an LSTM, its memory."""
    state = memory = x.new_zeros(len(x), layer.hidden_size)
    for given in F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0).unbind(1):
        carried = F.linear(state, layer.weight_hh_l0, layer.bias_hh_l0)
        if isinstance(layer, nn.LSTM):
            enter, forget, candidate, leave = (given + carried).chunk(4, dim=1)
            memory = forget.sigmoid() * memory + enter.sigmoid() * candidate.tanh()
            state = leave.sigmoid() * memory.tanh()
            yield state, memory
        else:
            (reset, keep, candidate), (old_reset, old_keep, old) = given.chunk(3, dim=1), carried.chunk(3, dim=1)
            candidate = (candidate + (reset + old_reset).sigmoid() * old).tanh()
            state = candidate + (keep + old_keep).sigmoid() * (state - candidate)
            yield (state,)
