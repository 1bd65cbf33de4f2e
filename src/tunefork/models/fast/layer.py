"""One transformer layer of a loaded model, found through its family's record."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor

from tunefork.models.families.record import FastFamily, family_of
from tunefork.models.fast.dense import Dense, NoFastPath, activation_named

F = TypeVar("F", bound=FastFamily)


def fast_family(model: Any, kind: type[F], classes: dict[str, Any] | None = None) -> F:
    """The record of `model`. `classes` gives, for each `model_type`, the name that its class must have.

    Raises `NoFastPath` also for a subclass, which may have changed the forward pass.
    """
    config, family, own = model.config, family_of(model.config), type(model)
    is_expected = classes is None or classes.get(config.model_type) == own.__name__
    if not (isinstance(family, kind) and is_expected and own.__module__.startswith("transformers.")):
        raise NoFastPath(own.__name__)
    if any(getattr(config, name, value) != value for name, value in family.needs.items()):
        raise NoFastPath(f"a variant of {config.model_type}")
    return family


def part(owner: Any, path: str | None) -> Any:
    """The attribute of `owner` at `path`. Without a path, a function that changes nothing."""
    return attrgetter(path)(owner) if path else lambda x: x


class Layer:
    """The layer's parts under the same names in every family, with its linear layers in `dtype`."""

    def __init__(self, module: Any, family: FastFamily, config: Any, dtype: torch.dtype) -> None:
        def dense(path: str, activation: str | None = None) -> Dense:
            return Dense(part(module, path), dtype, activation)

        activation = activation_named(part(config, family.activation))
        self.module, self.head_size = module, part(module, family.head_size)
        self.qkv_proj, self.o_proj = [dense(path) for path in family.qkv_proj], dense(family.o_proj)
        self.gate_proj = dense(family.gate_proj, activation) if family.gate_proj else None
        self.up_proj = dense(family.up_proj, None if family.gate_proj else activation)
        self.down_proj = dense(family.down_proj)
        self.attention_norm, self.mlp_norm = part(module, family.attention_norm), part(module, family.mlp_norm)
        self.o_dropout, self.down_dropout = part(module, family.o_dropout), part(module, family.down_dropout)
        self._attention_dropout = part(module, family.attention_dropout)

    @property
    def attention_dropout(self) -> float:
        return getattr(self._attention_dropout, "p", self._attention_dropout) if self.module.training else 0.0

    def qkv(self, x: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values: [tokens, heads, size] each."""
        if len(self.qkv_proj) == 1:
            return self.qkv_proj[0](x).unflatten(1, (3, -1, self.head_size)).unbind(1)
        return [proj(x).unflatten(1, (-1, self.head_size)) for proj in self.qkv_proj]

    def mlp(self, x: Tensor) -> Tensor:
        hidden = self.gate_proj(x) * self.up_proj(x) if self.gate_proj else self.up_proj(x)
        return self.down_dropout(self.down_proj(hidden))


def layers_of(body: Any, family: FastFamily, dtype: torch.dtype) -> list[Layer]:
    return [Layer(module, family, body.config, dtype) for module in part(body, family.layers)]
