"""Gradient caching: a loss over all of a batch's vectors, with only a part of the batch's activations in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.models.fast.dense import unpacked
from tunefork.models.packing import as_index
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.runtime import processes


class _Chunk(NamedTuple):
    places: list[int]  # in the views
    inputs: list[Input]
    seed: int  # of its dropout masks
    vectors: Tensor  # with their graph, if it is held


class CachedPass:
    """`views` [inputs, dimension] is a leaf. Once it has the loss's gradient, `backward` takes that into the weights.

    The inputs run in chunks of `chunk_tokens`. The last ones keep their graphs, up to `held_tokens` but at least one;
    the others run again in `backward`, under the same dropout masks. Of several processes, each runs its share of the
    inputs, and all get all the views.
    """

    def __init__(self, encoder: SentenceEncoder, inputs: Sequence[Input], chunk_tokens: int, held_tokens: int) -> None:
        self.encoder, self.chunks = encoder, list[_Chunk]()
        places, inputs = processes.share(range(len(inputs))), processes.share(inputs)
        batches = list(encoder.batches(inputs, chunk_tokens)) if inputs else []
        remaining = sum(len(one.ids) for one in inputs)
        for numbers, seed in zip(batches, torch.randint(2**62, (len(batches),)).tolist(), strict=True):
            batch = [inputs[number] for number in numbers]
            with torch.set_grad_enabled(remaining <= held_tokens or numbers is batches[-1]):
                self.chunks.append(_Chunk([places[n] for n in numbers], batch, seed, self._forward(batch, seed)))
            remaining -= sum(len(one.ids) for one in batch)
        self.views = _of_all_processes(self.chunks, encoder.compute.device).requires_grad_()

    def backward(self) -> None:
        gradients = torch.zeros_like(self.views) if self.views.grad is None else self.views.grad
        processes.add_up([gradients])
        for places, inputs, seed, vectors in reversed(self.chunks):
            gradient = gradients.index_select(0, as_index(places, gradients.device))
            (vectors if vectors.requires_grad else self._forward(inputs, seed)).backward(gradient)

    def _forward(self, inputs: list[Input], seed: int) -> Tensor:
        torch.manual_seed(seed)
        with unpacked():  # packed copies of the weights would last for one step
            return self.encoder.forward(inputs)


def _of_all_processes(chunks: Sequence[_Chunk], device: torch.device) -> Tensor:
    """[inputs, dimension]. Vectors travel between processes through the CPU."""
    via = device if processes.count() == 1 else torch.device("cpu")
    shares = processes.exchange([(chunk.places, chunk.vectors.detach().to(via)) for chunk in chunks])
    places, vectors = zip(*(chunk for share in shares for chunk in share), strict=True)
    return torch.cat(vectors).to(device).index_select(0, as_index(np.concatenate(places).argsort(), device))
