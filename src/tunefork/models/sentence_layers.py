"""The layers that `sentence-transformers` puts after pooling, with that library's names for options and weights."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU", "ELU", "Mish")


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
