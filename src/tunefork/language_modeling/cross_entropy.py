"""The loss that both language-model objectives share."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from tunefork.models.causal import CausalModel
from tunefork.models.head import pick_logprobs, summed_loss
from tunefork.models.masked import MaskedModel
from tunefork.models.packing import Packed
from tunefork.training.objective import Loss


class Predictions(NamedTuple):
    """One forward pass, and what it must predict."""

    batch: Packed
    at: Tensor  # [targets]: the positions whose states predict them
    targets: Tensor  # [targets]


def cross_entropy(model: CausalModel | MaskedModel, passes: Iterable[Predictions]) -> Loss:
    """Summed over all targets, which may be none. Memory is that of one pass: all but the last are differentiated."""
    done, last, count = torch.zeros((), device=model.compute.device), None, 0
    for predictions in passes:
        if last is not None:
            last.backward()
            done += last.detach()
        last = _summed(model, *predictions)
        count += len(predictions.targets)
    return Loss(done if last is None else done + last, count)


def _summed(model: CausalModel | MaskedModel, batch: Packed, at: Tensor, targets: Tensor) -> Tensor:
    states = model.states(batch, at)
    return summed_loss(model.head, states, lambda logits, part: -pick_logprobs(logits, targets[part]).sum())
