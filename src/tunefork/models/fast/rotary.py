"""Rotary positions for the queries and keys of packed tokens."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tunefork.models.fast.dense import NoFastPath
from tunefork.models.fast.layer import Layer

Rotation = Callable[[Tensor], Tensor]
"""Gives queries or keys [tokens, heads, size] their positions."""


class Rotary:
    """A model's own `module` makes the angles, which may differ by type of layer. Raises `NoFastPath`."""

    def __init__(self, module: Any, layers: Sequence[Layer], dtype: torch.dtype) -> None:
        self.module, self.dtype = module, dtype
        self.layer_types = {layer.layer_type for layer in layers}
        for layer_type in self.layer_types:
            if (rope := module.rope_type[layer_type] if layer_type else module.rope_type) in ("dynamic", "longrope"):
                raise NoFastPath(f"its {rope} rotary positions depend on the length of the batch")

    def __call__(self, x: Tensor, positions: Tensor) -> dict[str | None, Rotation]:
        """The rotation for each type of layer. `x` gives only the device and precision of the angles."""
        return {layer_type: self._rotation(x, positions, layer_type) for layer_type in self.layer_types}

    def _rotation(self, x: Tensor, positions: Tensor, layer_type: str | None) -> Rotation:
        angles = self.module(x, positions[None], layer_type) if layer_type else self.module(x, positions[None])
        cos, sin = (part[0, :, None].to(self.dtype) for part in angles)
        half = sin.shape[-1] // 2
        signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        return lambda heads: torch.addcmul(heads * cos, heads.roll(half, -1), signed_sin)
