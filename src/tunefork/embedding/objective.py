"""The contrastive objective, on views that dropout makes or that the data gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.embedding.loss import Contrast, Kind
from tunefork.embedding.rows import TrainingRows
from tunefork.models.fast.dense import unpacked
from tunefork.models.packing import as_index
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.runtime import processes
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import random_state_kept
from tunefork.runtime.progress import note
from tunefork.training.objective import Loss, Visit

USUAL_DROPOUT = 0.1
ANCHORS_AT_ONCE = 1024
SMALLEST_CHUNK = 1024  # tokens
# Activations that a step may hold, on a CPU and elsewhere, and about what one value of a layer's state costs.
HELD_BYTES_ON_CPU, HELD_BYTES, BYTES_A_VALUE = 2 << 30, 8 << 30, 80


@dataclass(frozen=True)
class Views:
    """One row. Without labels, `second` is `first` again."""

    first: Input
    second: Input
    negatives: tuple[Input, ...] = ()


def views_of(rows: TrainingRows, encoder: SentenceEncoder, prompts: tuple[str, str]) -> list[Views]:
    """Each row's views. A note says how many texts were cut to fit."""
    firsts, cut = encoder.inputs([row[0] for row in rows.texts], prompts[0], rows.name)
    others, also_cut = encoder.inputs([text for row in rows.texts for text in row[1:]], prompts[1], rows.name)
    encoder.report_truncated(cut + also_cut, len(firsts) + len(others), rows.name)
    views, remaining = [], iter(others)
    for first, row in zip(firsts, rows.texts, strict=True):
        rest = list(islice(remaining, len(row) - 1))
        views.append(Views(first, first if rows.pair is None else rest.pop(0), tuple(rest)))
    return views


@dataclass(frozen=True)
class ContrastiveObjective:
    """Each row is a negative for all the others of its step, whichever part or process encodes them."""

    rows: Sequence[Views]
    encoder: SentenceEncoder
    kind: Kind
    temperature: float

    def __len__(self) -> int:
        return len(self.rows)

    def joint_loss(self, visits: Sequence[Visit], parts: int) -> Loss:
        rows = [self.rows[visit.row] for visit in visits]
        inputs = [row.first for row in rows] + [row.second for row in rows]
        inputs += [negative for row in rows for negative in row.negatives]
        numbers = {one: number for number, one in enumerate(inputs)}
        texts = as_index([numbers[one] for one in inputs], self.encoder.compute.device)
        contrast = Contrast(len(rows), texts, self.kind, self.temperature)

        cached = CachedPass(self.encoder, inputs, *self._sizes([len(one.ids) for one in inputs], parts))
        anchors = processes.share(range(contrast.anchors))
        total = found = cached.views.new_zeros(())
        for start in range(0, len(anchors), ANCHORS_AT_ONCE):
            losses, right = contrast.losses(cached.views, anchors[start : start + ANCHORS_AT_ONCE])
            losses.sum().backward()
            total, found = total + losses.detach().sum(), found + right.float().sum()
        cached.backward()
        return Loss(total, len(anchors), {"accuracy": (found, len(anchors))})

    def _sizes(self, lengths: Sequence[int], parts: int) -> tuple[int, int]:
        """Tokens in a chunk, and tokens whose activations are held. On a CPU the chunks, and so the dropout masks, are
        the same for any number of parts."""
        compute, config = self.encoder.compute, self.encoder.body.inner.config.get_text_config()
        tokens, a_token = sum(processes.share(lengths)), BYTES_A_VALUE * config.hidden_size * config.num_hidden_layers
        held = min(math.ceil(tokens / parts), (HELD_BYTES_ON_CPU if compute.on_cpu else HELD_BYTES) // a_token)
        # Even chunks, since a small remainder would cost a whole pass over the weights and their gradients.
        chunks = max(1, round(tokens / min(compute.batch_tokens, max(held, SMALLEST_CHUNK))))
        return tokens // chunks + max(lengths), held


def set_dropout(encoder: SentenceEncoder, rate: float) -> None:
    """For this run only: the saved config keeps the model's own rates."""
    module: Any
    for module in encoder.module.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        elif isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate


def ensure_views_differ(encoder: SentenceEncoder, sample: Input, dropout: float | None) -> float | None:
    """Return --dropout, or the rate that was set where the model has none. Without any, two views are one vector."""
    if _views_differ(encoder, sample):
        return dropout
    if dropout is None:
        set_dropout(encoder, USUAL_DROPOUT)
        if _views_differ(encoder, sample):
            note(f"{encoder.loaded.name} has no dropout, so a rate of {USUAL_DROPOUT} is used to make two views differ")
            return USUAL_DROPOUT
    raise TuneforkError(
        f"{encoder.loaded.name} gives the same vector for both views of a text",
        "Without --pair, only dropout makes them differ, and "
        + ("the model has none." if dropout is None else "--dropout adds none."),
        "Give pairs with --pair, or a model with dropout and a rate above 0.",
    )


@torch.no_grad()
def _views_differ(encoder: SentenceEncoder, sample: Input) -> bool:
    encoder.module.train()
    try:
        with random_state_kept(encoder.compute.device):
            first, second = (encoder.forward([sample]).cpu() for _ in range(2))
    finally:
        encoder.module.eval()
    return not torch.allclose(first, second, rtol=1e-5, atol=1e-6)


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
