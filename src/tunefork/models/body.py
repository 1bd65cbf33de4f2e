"""Any model's token states behind one interface, and the pooling and further layers that make one vector of them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tunefork.models.fast.encoder import Encoder, Watch
from tunefork.models.fast.layer import or_plain_path
from tunefork.models.packing import Packed
from tunefork.models.plain import batches_for, encoder_states, run_padded, without_wrapper
from tunefork.runtime.devices import Compute

# Each token's weight, from its place in its row (counted from 1), and the power of their sum that divides the total.
_AVERAGES = {"mean": (0, 1.0), "sqrt": (0, 0.5), "weighted": (1, 1.0)}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU", "ELU", "Mish")


class Body:
    """Runs `model` without its head, with or without gradients. Dropout follows the model's mode."""

    def __init__(self, model: Any, compute: Compute) -> None:
        self.module, self.compute = model, compute
        self.inner = without_wrapper(model).base_model
        self.encoder: Encoder | None = None
        with or_plain_path(self.inner):
            self.encoder = Encoder(self.inner, compute.dtype)

    def states(self, batch: Packed, at: Tensor | None = None) -> Tensor:
        """Final fp32 states [tokens, width], or only those of the positions `at`."""
        if self.encoder is not None:
            return self.encoder.states(batch, at)
        at = torch.arange(len(batch.ids), device=batch.ids.device) if at is None else at
        return encoder_states(self.inner, self._plain_states, batch, at)

    def _plain_states(self, batch: Packed, at: Tensor) -> Tensor:
        options = {"use_cache": False} if getattr(self.inner.config, "use_cache", False) else {}
        padded = run_padded(self.inner, batch, self.compute, **options)[0]  # [rows, longest, width]
        return padded.flatten(0, 1).index_select(0, batch.cells[at]).float()

    def layer_states(self, batch: Packed, depth: int, watch: Watch | None = None) -> list[Tensor]:
        """[tokens, width] of the embeddings and of the first `depth` layers. Only the fast path calls `watch`."""
        if self.encoder is not None:
            return list(islice(self.encoder.layer_states(batch, watch=watch), depth + 1))
        padded = run_padded(self.inner, batch, self.compute, output_hidden_states=True).hidden_states
        return [states.flatten(0, 1).index_select(0, batch.cells).float() for states in padded[: depth + 1]]

    def batches(self, lengths: Sequence[int], most_tokens: int | None = None) -> Iterator[list[int]]:
        most = most_tokens or self.compute.batch_tokens, self.compute.batch_rows
        return batches_for(self.inner, lengths, *most, pads=self.encoder is None)


def pool(body: Body, batch: Packed, modes: Sequence[str], skip: int = 0) -> Tensor:
    """[rows, width * modes], for the modes `first`, `last`, `max`, `mean`, `sqrt` and `weighted`.

    The first `skip` tokens of each row, which hold a prompt, are left out, but a row's last token never is.
    """
    lengths = np.array(batch.lengths)
    starts, skipped = lengths.cumsum() - lengths, np.minimum(skip, lengths - 1)
    single = {"first": starts + skipped, "last": starts + lengths - 1}
    if len(modes) == 1 and modes[0] in single:
        return body.states(batch, batch.index(single[modes[0]]))

    states = body.states(batch)  # [tokens, width]
    rows = np.repeat(np.arange(len(lengths)), lengths)  # [tokens]
    places = np.arange(len(rows)) - starts[rows]
    pooled = []
    for mode in modes:
        if mode in single:
            pooled.append(states.index_select(0, batch.index(single[mode])))
        elif mode == "max":
            kept = (row[n:] for row, n in zip(states.split(batch.lengths), skipped, strict=True))
            pooled.append(torch.stack([row.max(0).values for row in kept]))  # `amax` has no gradient on DirectML
        else:
            rise, power = _AVERAGES[mode]
            weights = (places + 1.0) ** rise * (places >= skipped[rows])
            weights /= np.bincount(rows, weights)[rows] ** power
            weighted = states * torch.from_numpy(weights).float().to(states.device)[:, None]
            pooled.append(states.new_zeros(len(lengths), states.shape[1]).index_add(0, batch.index(rows), weighted))
    return torch.cat(pooled, dim=1)


class Dense(nn.Module):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        name = options.get("activation_function", "torch.nn.Tanh")
        if not name.startswith("torch.nn.") or name.rpartition(".")[2] not in _ACTIVATIONS:
            raise NotImplementedError(f"the activation {name}")
        sizes = options["in_features"], options["out_features"]
        self.options = options
        self.linear = nn.Linear(*sizes, bias=options.get("bias", True))
        self.activation: nn.Module = getattr(nn, name.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if options.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        projected = self.activation(self.linear(vectors))
        return projected if self.residual is None else projected + self.residual(vectors)


class LayerNorm(nn.Module):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = options
        self.norm = nn.LayerNorm(options["dimension"])

    def forward(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors)


class Dropout(nn.Dropout):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options.get("dropout", 0.2))
        self.options = options


class Normalize(nn.Module):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = options

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


LAYERS = {layer.__name__: layer for layer in (Dense, LayerNorm, Dropout, Normalize)}
