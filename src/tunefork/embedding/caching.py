"""Gradient caching: a loss over all of a batch's vectors, with only a part of the batch's activations in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.models.dense import unpacked
from tunefork.models.packing import as_index
from tunefork.models.sentence_encoder import Input, SentenceEncoder


class _Chunk(NamedTuple):
    inputs: list[Input]
    seed: int  # of its dropout masks
    vectors: Tensor  # with their graph, if it is held


class CachedPass:
    """`views` [inputs, dimension] is a leaf. Once it has the loss's gradient, `backward` takes that into the weights.

    The inputs run in chunks of `chunk_tokens`. The last ones keep their graphs, up to `held_tokens` but at least one;
    the others run again in `backward`, under the same dropout masks.
    """

    def __init__(self, encoder: SentenceEncoder, inputs: Sequence[Input], chunk_tokens: int, held_tokens: int) -> None:
        self.encoder, self.chunks = encoder, list[_Chunk]()
        batches = list(encoder.batches(inputs, chunk_tokens))
        remaining = sum(len(one.ids) for one in inputs)
        for numbers, seed in zip(batches, torch.randint(2**62, (len(batches),)).tolist(), strict=True):
            batch = [inputs[number] for number in numbers]
            with torch.set_grad_enabled(remaining <= held_tokens or numbers is batches[-1]):
                self.chunks.append(_Chunk(batch, seed, self._forward(batch, seed)))
            remaining -= sum(len(one.ids) for one in batch)
        self.order = np.concatenate(batches)
        vectors = torch.cat([chunk.vectors.detach() for chunk in self.chunks])
        self.views = vectors.index_select(0, as_index(self.order.argsort(), vectors.device)).requires_grad_()

    def backward(self) -> None:
        assert self.views.grad is not None  # the caller has run the loss's backward pass
        ordered = self.views.grad.index_select(0, as_index(self.order, self.views.device))
        gradients = ordered.split([len(chunk.inputs) for chunk in self.chunks])
        for (inputs, seed, vectors), gradient in zip(self.chunks[::-1], gradients[::-1], strict=True):
            (vectors if vectors.requires_grad else self._forward(inputs, seed)).backward(gradient)

    def _forward(self, inputs: list[Input], seed: int) -> Tensor:
        torch.manual_seed(seed)
        with unpacked():  # packed copies of the weights would last for one step
            return self.encoder.forward(inputs)
