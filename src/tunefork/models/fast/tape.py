"""What a model's linear layers gave while it sampled.

The pass that then scores the samples, with gradients, has the same weights and tokens. It takes the outputs from here,
and so runs no matrix product until its backward pass. Where a model's first layers are frozen, the tape holds only the
states after them, and that pass begins there.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from tunefork.models.packing import Ids
from tunefork.runtime.context import set_within


class Tape:
    """On the CPU, in fp32. Each token of the prompts, and each that their samples may get, has a place in it."""

    def __init__(self, prompts: Sequence[Ids], copies: int, new_tokens: int, depth: int = 0) -> None:
        self.lengths, self.new_tokens = [len(prompt) for prompt in prompts], new_tokens
        self.depth = depth  # of the frozen layers, if only the states after them are kept
        *self.starts, self.size = accumulate((length + copies * new_tokens for length in self.lengths), initial=0)
        self.outputs: dict[object, Tensor] = {}  # [places, width] for each layer

    def at(self, places: Tensor) -> AbstractContextManager[object]:
        """Around a forward pass, on a fast path, of the tokens that have these places."""
        return set_within(_PASS, Pass(self.outputs, self.size, places, self.depth))

    def section(self, prompts: Sequence[int], first_copy: int, copies: int) -> "Section":
        prompt_places = [place for prompt in prompts for place in self._of_prompt(prompt)]
        starts = [self._of_sample(prompt, first_copy + copy).start for prompt in prompts for copy in range(copies)]
        return Section(self, torch.tensor(prompt_places), torch.tensor(starts))

    def places_of(self, continuations: Sequence[Sequence[Ids]]) -> Tensor:
        """Of the tokens that `pack_continuations` packs."""
        places: list[int] = []
        for prompt, group in enumerate(continuations):
            places += self._of_prompt(prompt)
            for copy, tokens in enumerate(group):
                places += self._of_sample(prompt, copy)[: len(tokens) - 1]
        return torch.tensor(places)

    def _of_prompt(self, prompt: int) -> range:
        return range(self.starts[prompt], self.starts[prompt] + self.lengths[prompt])

    def _of_sample(self, prompt: int, copy: int) -> range:
        start = self._of_prompt(prompt).stop + copy * self.new_tokens
        return range(start, start + self.new_tokens)


@dataclass(frozen=True)
class Section:
    """The part of a tape for rows that are decoded together."""

    tape: Tape
    prompt_places: Tensor  # [prompt tokens]: their places
    starts: Tensor  # [rows]: the place of each one's first new token

    def prompts(self) -> AbstractContextManager[object]:
        return self.tape.at(self.prompt_places)

    def step(self, rows: Tensor, number: int) -> AbstractContextManager[object]:
        return self.tape.at(self.starts[rows] + number)


@dataclass
class Pass:
    """One forward pass. Without gradients its layers write to the tape, and with them they read from it."""

    outputs: dict[object, Tensor]
    size: int
    places: Tensor  # [tokens]
    depth: int

    def write(self, layer: object, output: Tensor) -> None:
        if layer not in self.outputs:
            # NumPy asks Linux for huge pages. In small ones, touching new memory would take longer than the copy.
            self.outputs[layer] = torch.from_numpy(np.empty((self.size, output.shape[1]), np.float32))
        self.outputs[layer].numpy()[self.places.numpy()] = output.numpy()  # by rows; `index_copy_` goes by values

    def reader(self, layer: object, *, again: bool) -> Callable[[], Tensor]:
        """It gives the layer's output. Unless that will be asked for `again`, its memory is freed with the reader."""
        return partial((self.outputs[layer] if again else self.outputs.pop(layer)).index_select, 0, self.places)


_PASS = ContextVar[Pass | None]("pass", default=None)
current = _PASS.get
TRUNK = "trunk"  # stands for the frozen layers among a tape's outputs


def keep_only(at: Tensor) -> None:
    """The pass goes on with only its tokens `at`."""
    if (running := current()) is not None:
        running.places = running.places[at]
