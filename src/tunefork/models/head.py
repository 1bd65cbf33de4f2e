"""From final states to the vocabulary, a chunk of positions at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunefork.models.fast.dense import Dense, derived, input_dtype

# A chunk is one matrix product, which wants many rows. A block is what one softmax takes, and on a CPU fits its cache.
CPU_CHUNK_LOGITS, CPU_BLOCK_LOGITS = 6_500_000, 410_000
DEVICE_CHUNK_LOGITS = 128_000_000


class Product(NamedTuple):
    """Logits as the matrix product left them."""

    values: Tensor  # [positions, vocabulary], in fp32 or bf16
    offset: Tensor | None = None  # [positions, 1] in fp32, still to be added

    def logits(self, rows: slice = slice(None)) -> Tensor:
        values = self.values[rows].float()
        return values if self.offset is None else values.add_(self.offset[rows])


class LinearHead(Dense):
    """An output layer that stays accurate in bf16 and int8.

    GPT-2's logits share an offset near -100, where bf16 counts in steps of 0.5. So the product uses the weights minus
    their mean row, and the offset is added back in fp32.
    """

    runs_in_chunks = True

    def __init__(self, module: Any, dtype: torch.dtype, *, packs_weights: bool = True) -> None:
        super().__init__(module, dtype)
        self.packs_weights = packs_weights
        self.vocabulary: int = self.base.weight.shape[0]

    def product(self, states: Tensor) -> Product:
        values = super().__call__(states)
        return Product(values, None if self.dtype == torch.float32 else (states.float() @ self._mean_row())[:, None])

    def __call__(self, states: Tensor) -> Tensor:
        return self.product(states).logits()

    def _mean_row(self) -> Tensor:
        return derived(self.base.weight, "mean row", lambda: self.base.weight.mean(0))

    def cast_weight(self) -> Tensor:
        weight = self.weight
        if self.dtype == torch.float32:
            return weight.detach()
        cast = torch.empty_like(weight, dtype=input_dtype(self.dtype))
        for target, rows in zip(cast.split(1024), weight.split(1024), strict=True):
            target.copy_(rows - self._mean_row())
        return cast


class GivenLogits:
    """The head of a plain `transformers` model, whose forward pass has already made the logits."""

    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary

    def product(self, states: Tensor) -> Product:
        return Product(states)

    def __call__(self, states: Tensor) -> Tensor:
        return states.float()


Head = LinearHead | GivenLogits
"""Called, either turns states [positions, width] into fp32 logits [positions, vocabulary]."""


def chunks(head: Head, states: Tensor) -> Iterator[slice]:
    return _even_slices(len(states), (CPU_CHUNK_LOGITS if states.is_cpu else DEVICE_CHUNK_LOGITS) // head.vocabulary)


def pick_logprobs(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(1, targets[:, None]).squeeze(1)


@torch.no_grad()
def target_logprobs(head: Head, states: Tensor, targets: Tensor) -> Tensor:
    """log p(targets[i]) at each of `states`, without gradients."""
    logprobs = states.new_empty(len(states), dtype=torch.float32)
    for chunk in chunks(head, states):
        values = head.product(states[chunk]).values  # a softmax does not see the offset
        for block in _blocks(values):
            logprobs[chunk][block] = pick_logprobs(values[block].float(), targets[chunk][block])
    return logprobs


def summed_loss(
    head: Head,
    states: Tensor,
    loss_of: Callable[..., Tensor],
    frozen: Sequence[tuple[Head, Tensor]] = (),
    around_head: Callable[[slice], AbstractContextManager[Any]] = nullcontext,
) -> Tensor:
    """The sum of `loss_of(logits, positions, *frozen_logits)` over blocks of positions, a few of them alive at a time.

    Each block is differentiated at once, so the head's own parameters get their gradients here. The rest of the model
    gets its own from `backward()` on the result, which must therefore not be scaled.
    """
    total = states.new_zeros((), dtype=torch.float32)

    def differentiate(chunk: slice) -> Tensor:
        leaf = states[chunk].detach().requires_grad_()
        with around_head(chunk):
            product = head.product(leaf)
        others = [other.product(other_states[chunk]) for other, other_states in frozen]
        slopes = Product(
            torch.empty_like(product.values), None if product.offset is None else total.new_empty(len(leaf), 1)
        )
        for block in _blocks(product.values):
            with torch.no_grad():
                logits = product.logits(block).detach().requires_grad_()
            positions = slice(chunk.start + block.start, chunk.start + block.stop)
            loss = loss_of(logits, positions, *(other.logits(block) for other in others))
            total.add_(loss.detach())
            (slope,) = torch.autograd.grad(loss, logits)
            slopes.values[block] = slope
            if slopes.offset is not None:
                slopes.offset[block] = slope.sum(1, keepdim=True)
        outputs, output_slopes = ([part for part in parts if part is not None] for parts in (product, slopes))
        torch.autograd.backward(outputs, output_slopes)
        assert leaf.grad is not None
        return leaf.grad

    carrier = (states * torch.cat([differentiate(chunk) for chunk in chunks(head, states)])).sum()
    return total + (carrier - carrier.detach())


def _blocks(values: Tensor) -> Iterator[slice]:
    return _even_slices(len(values), CPU_BLOCK_LOGITS // values.shape[1] if values.is_cpu else len(values))


def _even_slices(length: int, most: int) -> Iterator[slice]:
    count = -(-length // max(1, most))
    return (slice(length * number // count, length * (number + 1) // count) for number in range(count))
