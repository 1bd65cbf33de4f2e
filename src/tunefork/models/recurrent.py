"""A bidirectional GRU or LSTM that takes lengths."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import supports


class BiRNN(nn.Module):
    """A bidirectional GRU or LSTM for rows padded on the right. A padded row gives what the row gives alone.

    Args:
        input_size: The width of the inputs.
        hidden_size: The width of each direction; the outputs are twice as wide.
        cell: "gru" or "lstm".
        layers: How many layers to stack.
        dropout: Applied to the outputs of every layer but the last.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        cell: Literal["gru", "lstm"] = "gru",
        layers: int = 1,
        dropout: float = 0.0,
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
        self.input_size = input_size

    def forward(self, inputs: Tensor, lengths: Tensor | Sequence[int]) -> Tensor:
        """[rows, longest, input_size] to [rows, longest, 2 * hidden_size], with zeros in place of the padding.

        The first half of an output has read the row up to that place, the second half from the row's end back to it.
        """
        ends = self._checked(inputs, torch.as_tensor(lengths).cpu())[:, None]
        rows, longest, _ = inputs.shape
        places = torch.arange(longest)
        padding = (places >= ends)[..., None].to(inputs.device)
        # Mirroring each row within its length leaves the padding on the right, where neither direction meets it first.
        mirror = torch.where(places < ends, ends - 1 - places, places) + torch.arange(rows)[:, None] * longest
        mirror = mirror.flatten().to(inputs.device)

        def mirrored(x: Tensor) -> Tensor:
            return x.flatten(0, 1).index_select(0, mirror).view(rows, longest, x.shape[2])

        x = inputs.masked_fill(padding, 0)
        for depth, (forwards, backwards) in enumerate(zip(self.forwards, self.backwards, strict=True)):
            x = self.dropout(x) if depth else x
            x = torch.cat([_run(forwards, x), mirrored(_run(backwards, mirrored(x)))], dim=2)
        return x.masked_fill(padding, 0)

    def _checked(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        if inputs.shape[2:] != (self.input_size,) or lengths.shape != inputs.shape[:1] or not inputs.numel():
            raise TuneforkError(
                f"inputs of shape {list(inputs.shape)} do not go with lengths of shape {list(lengths.shape)}",
                f"Inputs are [rows, longest, {self.input_size}] and not empty, and there is one length a row.",
            )
        if lengths.is_floating_point() or lengths.min() < 0 or lengths.max() > inputs.shape[1]:
            raise TuneforkError(
                f"the lengths run from {lengths.min().item()} to {lengths.max().item()}",
                f"They must be whole numbers from 0 to {inputs.shape[1]}, the length of the padded rows.",
            )
        return lengths.long()


def _run(layer: Any, x: Tensor) -> Tensor:
    return layer(x)[0] if supports(x.device, "fused_recurrent") else step_by_step(layer, x)


def step_by_step(layer: Any, x: Tensor) -> Tensor:
    """What one direction of an `nn.GRU` or `nn.LSTM` gives, from elementary operators."""
    state = memory = x.new_zeros(len(x), layer.hidden_size)
    outputs = []
    for given in F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0).unbind(1):
        carried = F.linear(state, layer.weight_hh_l0, layer.bias_hh_l0)
        if isinstance(layer, nn.LSTM):
            enter, forget, candidate, leave = (given + carried).chunk(4, dim=1)
            memory = forget.sigmoid() * memory + enter.sigmoid() * candidate.tanh()
            state = leave.sigmoid() * memory.tanh()
        else:
            (reset, keep, candidate), (old_reset, old_keep, old) = given.chunk(3, dim=1), carried.chunk(3, dim=1)
            candidate = (candidate + (reset + old_reset).sigmoid() * old).tanh()
            state = candidate + (keep + old_keep).sigmoid() * (state - candidate)
        outputs.append(state)
    return torch.stack(outputs, dim=1)
