"""The linear layer of the fast paths, over a loaded module's own parameters."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from tunefork.models.fast import onednn, tape
from tunefork.runtime import int8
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


def derived(parameter: Tensor, purpose: object, make: Callable[[], T]) -> T:
    """A cast or packed copy of `parameter`, made again once the parameter has changed in place or moved.

    Models that share a parameter share its copies, which live as long as it does.
    """
    copies = _COPIES.setdefault(parameter, {})
    address = parameter.data_ptr() if supports(parameter.device, "raw_memory") else None
    stamp = (0 if parameter.is_inference() else parameter._version, address)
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


def packed() -> AbstractContextManager[None]:
    """Pack weights on any processor: for many calls of a few rows each."""
    return _packing(True)


def unpacked() -> AbstractContextManager[None]:
    """Do not pack weights: up to a tenth slower on large batches, but in fp32 no copy is made at all."""
    return _packing(False)


@contextmanager
def _packing(packs: bool) -> Iterator[None]:
    token = _PACKS.set(packs)
    try:
        yield
    finally:
        _PACKS.reset(token)


class Dense:
    """`activation(module(x))` in `dtype`, for an `nn.Linear`, GPT-2's `Conv1D`, or either under LoRA."""

    packs_weights, runs_in_chunks = True, False

    def __init__(self, module: Any, dtype: torch.dtype, activation: str | None = None) -> None:
        self.adapters = _adapters(module)
        self.base = getattr(module, "base_layer", module)
        if not is_linear(self.base):
            raise NoFastPath(f"it has a {type(self.base).__name__} in place of a linear layer")
        self.dtype, self.activation = dtype, activation

    def __call__(self, x: Tensor) -> Tensor:
        """[tokens, in] to [tokens, out]."""
        x = x.to(input_dtype(self.dtype))
        if not self.adapters and _taping() is None:
            return self._product(x, self.activation)
        y = self._product(x, None)
        for dropout, down, up, scale in self.adapters:
            y = y + F.linear(F.linear(dropout(x), cast(down.weight, x.dtype)) * scale, cast(up.weight, x.dtype))
        return _activate(y, self.activation)

    def _product(self, x: Tensor, activation: str | None) -> Tensor:
        parameter, bias = self.base.weight, self.base.bias
        weight = parameter if isinstance(self.base, nn.Linear) else parameter.t()  # [out, in]
        if bias is not None:
            bias = cast(bias, x.dtype)
        if self.dtype == torch.int8:
            levels = derived(parameter, (type(self), self.dtype), lambda: int8.quantize(self._cast(weight)))
            return _activate(int8.linear(x, levels, bias), activation)
        running, packs = _taping(), self.packs_weights and _PACKS.get()
        if torch.is_grad_enabled():
            known = None if running is None else running.read(self, again=self.runs_in_chunks)
            return _activate(_Product.apply(x, weight, bias, self._for_training(weight), known), activation)
        if onednn.pays_in_inference(x, weight, packed=packs):
            y = onednn.linear(x, self._copy(weight, packed=packs), bias, activation)
        else:
            y = _activate(onednn.matmul(x, self._for_training(weight).to(x.dtype).t(), bias), activation)
        if running is not None:
            running.write(self, y)
        return y

    def _for_training(self, weight: Tensor) -> Tensor:
        # Casting a layer that trains anew in each pass costs little, and holds no memory.
        casts_anew = self.base.weight.requires_grad and not self.runs_in_chunks and torch.is_grad_enabled()
        return weight.detach() if casts_anew else self._copy(weight, packed=False)

    def _copy(self, weight: Tensor, *, packed: bool) -> Tensor:
        prepare = onednn.pack if packed else torch.detach
        return derived(self.base.weight, (type(self), self.dtype, packed), lambda: prepare(self._cast(weight)))

    def _cast(self, weight: Tensor) -> Tensor:
        return weight.detach().to(input_dtype(self.dtype))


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
