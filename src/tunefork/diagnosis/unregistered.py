"""Layers and parameters that a module holds in a plain list or dict, where PyTorch does not find them."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from torch import nn

CAUSE = "A plain list or dict hides what it holds from parameters(), state_dict(), to() and eval()."
FIX = "Use nn.ModuleList or nn.ModuleDict, or for bare parameters nn.ParameterList."

_MOST_VALUES = 2000  # of one attribute, which may be a vocabulary or a data set
_CONTAINERS = (list, tuple, dict, set, deque)
_PYTORCHS_OWN = {*vars(nn.Module()), "_flat_weights"}  # the last may hold a recurrent layer's former weights


class Unregistered(NamedTuple):
    name: str  # the path that it would have in an nn.ModuleList or an nn.ModuleDict
    part: nn.Module | nn.Parameter
    holder: nn.Module
    parameters: dict[str, nn.Parameter]  # those that the model lacks, by their paths


def unregistered(model: nn.Module, prefix: str = "") -> list[Unregistered]:
    """The parts with parameters that `model.parameters()` lacks, also those inside such parts."""
    known, found = set(map(id, model.parameters())), []
    holders = list(model.named_modules(prefix=prefix))
    for path, holder in holders:  # which grows
        for name, part in _held_by(holder, path):
            is_layer = isinstance(part, nn.Module)
            named = part.named_parameters(prefix=name) if is_layer else [(name, part)]
            lacking = {name: parameter for name, parameter in named if id(parameter) not in known}
            if lacking and not (is_layer and holder in part.modules()):  # that is a link to its parent
                known.update(map(id, lacking.values()))
                found.append(Unregistered(name, part, holder, lacking))
                holders += part.named_modules(prefix=name) if is_layer else ()
    return found


def with_unregistered(model: nn.Module) -> nn.Module:
    """A module that holds `model` and its unregistered layers."""
    return nn.ModuleList([model, *(one.part for one in unregistered(model) if isinstance(one.part, nn.Module))])


def _held_by(module: nn.Module, path: str) -> Iterator[tuple[str, Any]]:
    for attribute, container in list(vars(module).items()):
        if isinstance(container, _CONTAINERS) and attribute not in _PYTORCHS_OWN:
            values = [(f"{path}.{attribute}".removeprefix("."), container)]
            for name, value in values:  # which grows
                if isinstance(value, nn.Module | nn.Parameter):
                    yield name, value
                elif isinstance(value, _CONTAINERS):
                    items = value.items() if isinstance(value, dict) else enumerate(value)
                    values += [(f"{name}.{key}", inner) for key, inner in islice(items, _MOST_VALUES - len(values))]
