"""The linear layer of the fast paths, over a loaded module's own parameters."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from tunefork.models.fast import onednn, tape
from tunefork.runtime import int8
from tunefork.runtime.context import set_within
from tunefork.runtime.placement import supports

T = TypeVar("T")

ACTIVATION_NAMES = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
"""From the names in `transformers` configs to ours."""

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
_COPIES, _COPYING = WeakIdKeyDictionary(), threading.RLock()
_PACKS = ContextVar("packs", default=not onednn.has_avx2_alone())  # there, few rows a call are needed for it to pay
_KEPT = ContextVar[dict[object, Callable[[], Tensor]] | None]("kept", default=None)  # each gives a product again


class NoFastPath(Exception):
    """The model has a part that the fast paths do not know. It then runs through `transformers`."""


def activation_named(name: object) -> str:
    if name not in ACTIVATION_NAMES:
        raise NoFastPath(f"its activation is {name}")
    return ACTIVATION_NAMES[str(name)]


def is_linear(module: nn.Module) -> bool:
    return type(module).__name__ in ("Linear", "Conv1D")


def input_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a `Dense` in `dtype` takes and gives."""
    return dtype if dtype.is_floating_point else torch.float32


def derived(parameter: Tensor, purpose: object, make: Callable[[], T], others: Sequence[Tensor] = ()) -> T:
    """A cast or packed copy of `parameter`, made again once it, or one of the `others`, has changed or moved.

    Models that share a parameter share its copies, which live as long as it does.
    """
    copies = _COPIES.setdefault(parameter, {})
    sources, has_address = (parameter, *others), parameter.is_cpu or supports(parameter.device, "raw_memory")
    stamp = [(0 if one.is_inference() else one._version, has_address and one.data_ptr()) for one in sources]
    with _COPYING:
        if purpose not in copies or copies[purpose][0] != stamp:
            copies.pop(purpose, None)  # free the stale copy first
            with torch.inference_mode(False), torch.no_grad():
                copies[purpose] = (stamp, make())
        return copies[purpose][1]


def cast(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    """`parameter.to(dtype)`. Without gradients the copy is kept, or sampling would make it again for each token."""
    if parameter.dtype == dtype or torch.is_grad_enabled():
        return parameter.to(dtype)
    return derived(parameter, dtype, lambda: parameter.to(dtype))


def forget_copies(parameters: Iterable[Tensor]) -> None:
    """Free the copies. Needed after a change that `derived` cannot see: through `.data`, or by a fused optimizer."""
    for parameter in parameters:
        _COPIES.pop(parameter, None)


def packed() -> AbstractContextManager[object]:
    """Pack weights on any processor: for many calls of a few rows each."""
    return set_within(_PACKS, True)


def unpacked() -> AbstractContextManager[object]:
    """Do not pack weights: up to a tenth slower on large batches, but in fp32 no copy is made at all."""
    return set_within(_PACKS, False)


def keeping_only_products(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`layer(x)` in about half the memory: the backward pass redoes all but the products of its `Dense` layers."""
    kept: dict[object, Callable[[], Tensor]] = {}

    def run(x: Tensor) -> Tensor:
        with set_within(_KEPT, kept):
            return layer(x)

    return checkpoint(run, x, use_reentrant=False)


class Dense:
    """`activation(module(x))` in `dtype`, for an `nn.Linear`, GPT-2's `Conv1D`, or either under LoRA."""

    packs_weights, runs_in_chunks = True, False

    def __init__(self, module: Any, dtype: torch.dtype, activation: str | None = None) -> None:
        self.adapters = _adapters(module)
        self.base = getattr(module, "base_layer", module)
        if not is_linear(self.base):
            raise NoFastPath(f"it has a {type(self.base).__name__} in place of a linear layer")
        self.dtype, self.activation = dtype, activation

    @property
    def weight(self) -> Tensor:
        """[out, in]."""
        return self.base.weight if isinstance(self.base, nn.Linear) else self.base.weight.t()

    @functools.cached_property
    def _in_int8(self) -> "Fused":
        return Fused([self])

    def __call__(self, x: Tensor) -> Tensor:
        """[tokens, in] to [tokens, out]."""
        if self.dtype == torch.int8:
            return self._in_int8(x)[0]
        x = x.to(self.dtype)
        if not self.adapters and _taping() is None:
            return self._product(x, self.activation)
        return self.finished(x, self._product(x, None))

    def finished(self, x: Tensor, y: Tensor) -> Tensor:
        """The output, from the product `y` of the base layer."""
        for dropout, down, up, scale in self.adapters:
            low = F.linear(dropout(x), cast(down.weight, x.dtype))
            y = (y.addmm if torch.is_grad_enabled() else y.addmm_)(low, cast(up.weight, x.dtype).t(), alpha=scale)
        return _activate(y, self.activation)

    def _product(self, x: Tensor, activation: str | None) -> Tensor:
        weight, bias = self.weight, self.base.bias
        if bias is not None:
            bias = cast(bias, x.dtype)
        running, packs = _taping(), self.packs_weights and _PACKS.get()
        if torch.is_grad_enabled():
            kept = _KEPT.get()
            recall = None if kept is None else kept.get(self)
            if recall is None and running is not None:
                recall = running.reader(self, again=self.runs_in_chunks)
            y = _Product.apply(x, weight, bias, self._for_training(weight), recall and recall())
            if kept is not None:
                kept[self] = recall or y.detach().detach  # `y` itself would keep its graph alive
            return _activate(y, activation)
        if onednn.pays_in_inference(x, weight, packed=packs):
            y = onednn.linear(x, self._copy(packed=packs), bias, activation)
        else:
            y = _activate(onednn.matmul(x, self._for_training(weight).to(x.dtype).t(), bias), activation)
        if running is not None:
            running.write(self, y)
        return y

    def _for_training(self, weight: Tensor) -> Tensor:
        # Casting a layer that trains anew in each pass costs little, and holds no memory.
        casts_anew = self.base.weight.requires_grad and not self.runs_in_chunks and torch.is_grad_enabled()
        return weight.detach() if casts_anew else self._copy(packed=False)

    def _copy(self, *, packed: bool) -> Tensor:
        prepare = onednn.pack if packed else torch.detach
        return derived(self.base.weight, (type(self), self.dtype, packed), lambda: prepare(self.cast_weight()))

    def cast_weight(self) -> Tensor:
        return self.weight.detach().to(input_dtype(self.dtype))


class Fused:
    """Linear layers that take the same input. Where a copy of their weights is made anyway, they are one product.

    In int8 that copy includes the adapters.
    """

    def __init__(self, layers: Sequence[Dense]) -> None:
        self.layers, self.dtype, self.widths = layers, layers[0].dtype, [len(layer.weight) for layer in layers]
        merged = [module for layer in layers for _, *pair, _ in layer.adapters for module in pair]
        modules = [*(merged if self.dtype == torch.int8 else ()), *(layer.base for layer in layers)]
        self.sources = [parameter for module in modules for parameter in module.parameters(recurse=False)]

    def __call__(self, x: Tensor) -> list[Tensor]:
        x = x.to(input_dtype(self.dtype))
        if self.dtype != torch.int8 and not self._packs(x):
            return [layer(x) for layer in self.layers]
        weight, bias = derived(self.sources[0], (type(self.layers[0]), self.dtype), self._joined, self.sources[1:])
        if self.dtype == torch.int8:
            parts = zip(self.layers, int8.linear(x, weight, bias).split(self.widths, 1), strict=True)
            return [_activate(part, layer.activation) for layer, part in parts]
        parts = zip(self.layers, onednn.linear(x, weight, bias).split(self.widths, 1), strict=True)
        return [layer.finished(x, part) for layer, part in parts]

    def _packs(self, x: Tensor) -> bool:
        is_plain = len(self.layers) > 1 and _PACKS.get() and not torch.is_grad_enabled() and _taping() is None
        return is_plain and onednn.pays_in_inference(x, self.layers[0].weight, packed=True)

    def _joined(self) -> tuple[Any, Tensor | None]:
        weights, biases = [], []
        for layer in self.layers:
            weights.append(layer.cast_weight())
            biases.append(weights[-1].new_zeros(len(weights[-1])) if layer.base.bias is None else layer.base.bias)
            for _, down, up, scale in layer.adapters if self.dtype == torch.int8 else ():
                weights[-1] = weights[-1].addmm(up.weight.float(), down.weight.float(), alpha=scale)
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        bias = torch.cat(biases).to(weight.dtype) if any(one.base.bias is not None for one in self.layers) else None
        return int8.quantize(weight) if self.dtype == torch.int8 else onednn.pack(weight), bias


class _Product(torch.autograd.Function):
    """`x @ weight.T + bias`. `weight` only takes the gradient; the numbers come from `values`, or are `known`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, values: Tensor, known: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, values)
        return onednn.matmul(x, values.to(x.dtype).t(), bias) if known is None else known.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad[:3]
        grad_x = onednn.matmul(grad, values.to(grad.dtype)) if for_x else None
        grad_weight = None
        if for_weight:  # in the parameter's own layout, or autograd would transpose it
            grad_weight = onednn.matmul(grad.t(), x) if values.is_contiguous() else onednn.matmul(x.t(), grad).t()
        return grad_x, grad_weight, grad.sum(0) if for_bias else None, None, None


def _taping() -> tape.Pass | None:
    """The pass of a tape that holds the outputs of linear layers."""
    running = tape.current()
    return None if running is None or running.depth else running


def _activate(y: Tensor, activation: str | None) -> Tensor:
    """May overwrite `y`: on a CPU, a second matrix of its size would push the first out of the cache."""
    if y.is_cpu and not y.requires_grad:
        if activation == "gelu":
            return torch.ops.aten.gelu_(y)
        if activation == "silu":
            return F.silu(y, inplace=True)
    return _ACTIVATIONS[activation](y)


def _adapters(module: Any) -> list[tuple[nn.Module, nn.Linear, nn.Linear, float]]:
    if not hasattr(module, "base_layer"):
        return []
    if not hasattr(module, "lora_A") or module.lora_variant or any(module.lora_bias.values()):
        raise NoFastPath("it has an adapter other than plain LoRA")
    if module.merged or module.disable_adapters:
        return []
    names = [name for name in module.active_adapters if name in module.lora_A]
    return [(module.lora_dropout[n], module.lora_A[n], module.lora_B[n], module.scaling[n]) for n in names]
