"""Mean pooling for a `transformers` classifier, written in its own weights.

The classifiers of the BERT family read the first token's state. With few rows the mean of all states is far better,
but a head of our own would not open without tunefork. So one more ordinary layer is added, whose queries and keys are
zero: it attends to all tokens equally, and hands their mean to the first.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from tunefork.models.body import Body
from tunefork.models.families.record import EncoderFamily
from tunefork.models.packing import Ids, pack
from tunefork.runtime.devices import Compute

MEAN_OVER_RESIDUAL = 100.0
NEARLY_LINEAR = 0.25  # what goes into the head's tanh or ReLU is scaled to where these change little


@torch.no_grad()
def add_averaging(
    model: Any, family: EncoderFamily, sample: Sequence[Ids], compute: Compute, *, first_token: bool
) -> list[nn.Module]:
    """Make the head read the mean state, centred on `sample`, or else plainly the `first_token`'s.

    Returns the modules that were set, which need no training.
    """
    middle = model.get_submodule(str(family.classifier_dense))
    _set(middle, NEARLY_LINEAR, family.classifier_shift)
    if first_token:
        return [middle]
    body, means = Body(model, compute), []
    for numbers in body.batches([len(row) for row in sample]):
        batch = pack([sample[number] for number in numbers], compute.device)
        means += [row.mean(0) for row in body.states(batch).cpu().split(batch.lengths)]
    centre = torch.stack(means).mean(0)
    spread = float((torch.stack(means) - centre).square().mean().sqrt()) or 1.0

    layers = model.base_model.get_submodule(family.layers)
    layer = copy.deepcopy(layers[-1], {id(model.config): model.config})
    for module in layer.modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.fill_(isinstance(module, nn.LayerNorm) and name == "weight")
    _set(layer.get_submodule(family.qkv_proj[2]), 1 / spread, -centre / spread)
    _set(layer.get_submodule(family.o_proj), MEAN_OVER_RESIDUAL, 0.0)
    layers.append(layer)
    model.config.num_hidden_layers += 1
    return [middle, layer]


def _set(linear: Any, factor: float, bias: torch.Tensor | float) -> None:
    linear.weight.copy_(factor * torch.eye(len(linear.weight)))
    linear.bias.copy_(torch.as_tensor(bias))
