"""One transformer layer of a loaded model, found through its family's record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor

from tunefork.models.families.record import EncoderFamily, FastFamily, family_of
from tunefork.models.fast.dense import Dense, NoFastPath, activation_named
from tunefork.runtime.slow_paths import report_slow_path

F = TypeVar("F", bound=FastFamily)


def fast_family(model: Any, kind: type[F], classes: dict[str, Any] | None = None) -> F:
    """The record of `model`. `classes` gives, for each `model_type`, the name that its class must have.

    Raises `NoFastPath` also for a subclass, which may have changed the forward pass.
    """
    config, family, own = model.config, family_of(model.config), type(model)
    if not isinstance(family, kind):
        role = "an encoder" if kind is EncoderFamily else "a causal model"
        raise NoFastPath(f"tunefork has none for {config.model_type} as {role}")
    is_expected = classes is None or classes.get(config.model_type) == own.__name__
    if not (is_expected and own.__module__.startswith("transformers.")):
        raise NoFastPath(f"its class {own.__name__} may have a forward pass of its own")
    for name, value in {"is_causal": kind is not EncoderFamily, **family.needs}.items():
        if ((found := getattr(config, name, value)) or None) != (value or None):  # configs write None for False
            raise NoFastPath(f"its config has {name} = {found!r}")
    return family


@contextmanager
def or_plain_path(model: Any) -> Iterator[None]:
    """Around the setting up of a fast path: `NoFastPath` ends the block, and the user is told its reason."""
    try:
        yield
    except NoFastPath as reason:
        report_slow_path(model.config, str(reason))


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
        self.up_proj = dense(family.up_proj, None if family.gate_proj or family.fused_gate else activation)
        self.fused_gate = [part(module, path) for path in family.fused_gate or ()]
        self.down_proj = dense(family.down_proj)
        self.attention_norm, self.mlp_norm = part(module, family.attention_norm), part(module, family.mlp_norm)
        self.o_dropout, self.down_dropout = part(module, family.o_dropout), part(module, family.down_dropout)
        self._attention_dropout = attrgetter(family.attention_dropout)  # a job may set the rate later
        self.o_norm, self.down_norm = _in_fp32(module, family.o_norm), _in_fp32(module, family.down_norm)
        self.qk_norm = [_in_fp32(module, path) for path in family.qk_norm or ()]
        self.window: int | None = part(module, family.window) if family.window else None
        self.layer_type: str | None = part(module, family.layer_type) if family.layer_type else None
        scale = part(module, family.attention_scale) if family.attention_scale else self.head_size**-0.5
        self.query_scale: float = scale / self.head_size**-0.5  # beyond the usual one, which attention applies

    @property
    def attention_dropout(self) -> float:
        rate = self._attention_dropout(self.module) if self.module.training else 0.0
        return getattr(rate, "p", rate)

    def qkv(self, x: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values: [tokens, heads, size] each."""
        if len(self.qkv_proj) == 1:
            return self.qkv_proj[0](x).unflatten(1, (3, -1, self.head_size)).unbind(1)
        return [proj(x).unflatten(1, (-1, self.head_size)) for proj in self.qkv_proj]

    def prepare(self, query: Tensor, key: Tensor, rotate: Callable[[Tensor], Tensor] | None) -> tuple[Tensor, Tensor]:
        """The queries and keys of `qkv` as attention takes them: normalised, scaled and rotated."""
        if self.qk_norm:
            query, key = self.qk_norm[0](query).to(query.dtype), self.qk_norm[1](key).to(key.dtype)
        if self.query_scale != 1:
            query = query * self.query_scale
        return (rotate(query), rotate(key)) if rotate else (query, key)

    def mlp(self, x: Tensor) -> Tensor:
        hidden = self.gate_proj(x) * self.up_proj(x) if self.gate_proj else self.up_proj(x)
        if self.fused_gate:
            (activate, dropout), (gate, up) = self.fused_gate, hidden.chunk(2, dim=1)
            hidden = dropout(activate(gate) * up)
        return self.down_dropout(self.down_proj(hidden))


def _in_fp32(module: Any, path: str | None) -> Callable[[Tensor], Tensor]:
    """The norm at `path`, for the output of a product that may be in bf16."""
    norm = part(module, path)
    return (lambda x: norm(x.float())) if path else norm


def layers_of(body: Any, family: FastFamily, dtype: torch.dtype) -> list[Layer]:
    return [Layer(module, family, body.config, dtype) for module in part(body, family.layers)]
