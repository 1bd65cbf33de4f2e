"""Mean pooling for a `transformers` classifier, written in its own weights.

The classifiers of the BERT family read the first token's state. With few rows the mean of all states is far better,
but a head of our own would not open without tunefork. So one more ordinary layer is added, whose queries and keys are
zero: it attends to all tokens equally, and hands their mean to the first.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tunefork.data.examples import evenly_spaced
from tunefork.models.body import Body
from tunefork.models.classifier import ends_in_averaging
from tunefork.models.families.record import EncoderFamily
from tunefork.models.fast.layer import part
from tunefork.models.packing import Ids, pack
from tunefork.runtime.devices import Compute

CENTRING_ROWS, ROTATING_ROWS, USUAL_TOKENS = 128, 384, 32
MEAN_OVER_RESIDUAL = 100.0
NEARLY_LINEAR = 0.25  # what goes into the head's tanh or ReLU is scaled to where these change little


@torch.no_grad()
def add_averaging(
    model: Any, family: EncoderFamily, rows: Sequence[Ids], compute: Compute, *, first_token: bool
) -> list[nn.Module]:
    """Make the head read the mean state, centred on that of `rows`, or else plainly the `first_token`'s.

    Returns the modules that were set, which need no training.
    """
    middle = model.get_submodule(str(family.classifier_dense))
    _set(middle, NEARLY_LINEAR * torch.eye(len(middle.weight)), family.classifier_shift)
    if first_token:
        return [middle]
    body, means = Body(model, compute), []
    sample = evenly_spaced(rows, ROTATING_ROWS if family.position_bias else CENTRING_ROWS)
    for numbers in body.batches([len(row) for row in sample]):
        some = [sample[number] for number in numbers]
        batch = pack(some, compute.device, [getattr(row, "types", None) for row in some])
        means += [row.mean(0) for row in body.states(batch).cpu().split(batch.lengths)]
    centre = torch.stack(means).mean(0)
    centred = torch.stack(means) - centre
    spread = float(centred.square().mean().sqrt()) or 1.0
    rotation = _towards_even_heads(model, family, centred) if family.position_bias else torch.eye(len(centre))

    layers = model.base_model.get_submodule(family.layers)
    layer = copy.deepcopy(layers[-1], {id(model.config): model.config})
    for module in layer.modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.fill_(isinstance(module, nn.LayerNorm) and name == "weight")
    _set(layer.get_submodule(family.qkv_proj[2]), rotation / spread, -rotation @ centre / spread)
    _set(layer.get_submodule(family.o_proj), MEAN_OVER_RESIDUAL * rotation.t(), 0.0)
    layers.append(layer)
    model.config.num_hidden_layers += 1
    return [middle, layer]


def remove_averaging(model: Any, family: EncoderFamily) -> bool:
    """Take off the layers that `add_averaging` has added, and say whether there were any."""
    layers = model.base_model.get_submodule(family.layers)
    depth = len(layers)
    while len(layers) > 1 and ends_in_averaging(model):
        del layers[-1]
    model.config.num_hidden_layers = len(layers)
    return len(layers) < depth


def _towards_even_heads(model: Any, family: EncoderFamily, centred: Tensor) -> Tensor:
    """A rotation [width, width] that puts the directions in which texts differ most into the most even heads.

    MPNet adds a bias by distance to the attention of every layer, so some heads favour the first few tokens.
    """
    position_bias = part(model.base_model, str(family.position_bias))
    bias = position_bias(next(model.parameters()).new_empty(1, USUAL_TOKENS))[0, :, 0, 1:].cpu()  # [heads, tokens]
    directions = torch.linalg.svd(centred.double()).Vh.float().unflatten(0, (len(bias), -1))
    return directions[bias.std(1).argsort().argsort()].flatten(0, 1)


def _set(linear: Any, weight: Tensor, bias: Tensor | float) -> None:
    linear.weight.copy_(weight)
    linear.bias.copy_(torch.as_tensor(bias))
