"""Leaving a model, and the random state, as they were."""

import copy
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy


@contextmanager
def all_generators_kept() -> Iterator[None]:
    """A user's model may draw from any generator: Python's, NumPy's, or that of any device."""
    python, numpy = random.getstate(), np.random.get_state()
    with ExitStack() as stack:
        stack.callback(random.setstate, python)
        stack.callback(np.random.set_state, numpy)
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for backend in (torch.cuda, torch.xpu):
            if backend.is_initialized():
                stack.callback(backend.set_rng_state_all, backend.get_rng_state_all())
        if torch.backends.mps.is_available():
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        yield


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has the attributes that it had, mode and hooks among them, and each buffer its values.

    All attributes go back, since a cache in a buffer may have its length in a plain number.
    """
    tables: list[Any] = [vars(module) for module in model.modules()]
    tables += [value for table in tables for value in table.values() if isinstance(value, dict | list | set)]
    contents = [copy.copy(table) for table in tables]
    buffers = [buffer for buffer in model.buffers() if not (is_lazy(buffer) or buffer.is_meta)]
    values = [(buffer, buffer.clone()) for buffer in buffers if buffer.layout == torch.strided]
    try:
        yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            if not _same(table, content):
                table.clear()
                (table.extend if isinstance(table, list) else table.update)(content)
        for buffer, value in values:
            if not torch.equal(buffer, value):
                buffer.data.copy_(value)


def _same(table: Any, content: Any) -> bool:
    if isinstance(table, dict):
        return table.keys() == content.keys() and all(table[key] is content[key] for key in table)
    return len(table) == len(content) and all(new is old for new, old in zip(table, content, strict=True))
