"""From final states to the vocabulary, a chunk of positions at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from tunefork.models.dense import Dense, derived

CPU_CHUNK_LOGITS = 7_000_000  # 28 MB: larger blocks come from the operating system, and fault in, on every use
DEVICE_CHUNK_LOGITS = 128_000_000


class Head(Protocol):
    @property
    def vocabulary(self) -> int: ...

    def __call__(self, states: Tensor) -> Tensor:
        """States [positions, width] to fp32 logits [positions, vocabulary]."""


class LinearHead(Dense):
    """An output layer that stays accurate in bf16.

    GPT-2's logits share an offset near -100, where bf16 counts in steps of 0.5. So the product uses the weights minus
    their mean row, and the offset is added back in fp32.
    """

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        super().__init__(module, dtype)
        self.vocabulary: int = self.base.weight.shape[0]

    def __call__(self, states: Tensor) -> Tensor:
        logits = super().__call__(states)
        if self.dtype == torch.float32:
            return logits
        return logits.float().add_((states.float() @ self._mean_row())[:, None])

    def _mean_row(self) -> Tensor:
        return derived(self.base.weight, "mean row", lambda: self.base.weight.mean(0))

    def _cast(self, weight: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return weight.detach()
        return torch.sub(weight, self._mean_row(), out=torch.empty_like(weight, dtype=self.dtype))


class GivenLogits:
    """The head of a plain `transformers` model, whose forward pass has already made the logits."""

    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary

    def __call__(self, states: Tensor) -> Tensor:
        return states.float()


def chunks(head: Head, states: Tensor) -> Iterator[slice]:
    most = max(1, (CPU_CHUNK_LOGITS if states.device.type == "cpu" else DEVICE_CHUNK_LOGITS) // head.vocabulary)
    count = -(-len(states) // most)
    for number in range(count):
        yield slice(len(states) * number // count, len(states) * (number + 1) // count)


def pick_logprobs(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(1, targets[:, None]).squeeze(1)


@torch.no_grad()
def target_logprobs(head: Head, states: Tensor, targets: Tensor) -> Tensor:
    """log p(targets[i]) at each of `states`, without gradients."""
    parts = [pick_logprobs(head(states[part]), targets[part]) for part in chunks(head, states)]
    return torch.cat(parts) if parts else states.new_zeros(0, dtype=torch.float32)


def summed_loss(head: Head, states: Tensor, loss_of: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """The sum of `loss_of(logits, positions)` over chunks of `states`, with one chunk's logits alive at a time.

    Each chunk is differentiated at once, so the head's own parameters get their gradients here. The rest of the model
    gets its own from `backward()` on the result, which must therefore not be scaled.
    """
    total = states.new_zeros((), dtype=torch.float32)
    gradient = torch.zeros_like(states)
    for part in chunks(head, states):
        leaf = states[part].detach().requires_grad_()
        loss = loss_of(head(leaf), part)
        loss.backward()
        assert leaf.grad is not None
        gradient[part] = leaf.grad
        total += loss.detach()
    carrier = (states * gradient).sum()
    return total + (carrier - carrier.detach())
