"""Several continuations for each of many prompts."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tunefork.generation.distribution import draw, pack_kept, token_weights
from tunefork.generation.options import Sampling
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import packed
from tunefork.models.fast.tape import Section, Tape
from tunefork.models.packing import Ids, as_index, padded
from tunefork.runtime.errors import TuneforkError

CPU_ROWS, CPU_CACHE_BYTES = 128, 2**29
MOST_TAPED_LOGITS = 2**27
CPU_BLOCK_ROWS = 32  # whose probabilities stay in the cache together
DEVICE_ROWS, DEVICE_CACHE_BYTES = 1024, 2**31
DEVICE_TOKENS_BETWEEN_CHECKS = 8  # asking an accelerator which rows have finished makes it wait


@dataclass(frozen=True)
class Sample:
    tokens: list[int]  # with the stop token, if it was reached
    complete: bool
    logprob: float  # under the distribution that it was drawn from
    kept: Tensor | None  # [tokens, vocabulary / 8]: the set that each token was drawn from, if recorded


@dataclass(frozen=True)
class Sampler:
    model: CausalModel
    sampling: Sampling
    stops: Collection[int]
    max_new_tokens: int

    @property
    def most_rows(self) -> int:
        return CPU_ROWS if self.model.compute.on_cpu else DEVICE_ROWS

    def tape_for(self, prompts: Sequence[Ids], copies: int) -> Tape | None:
        """A tape where it pays and fits. In bf16 its rounding would show as a divergence from the reference."""
        compute, logits = self.model.compute, len(prompts) * copies * self.max_new_tokens * self.model.head.vocabulary
        pays = self.model.decoder is not None and compute.on_cpu and compute.dtype == torch.float32
        return Tape(prompts, copies, self.max_new_tokens) if pays and logits <= MOST_TAPED_LOGITS else None

    @torch.no_grad()
    def sample(
        self,
        prompts: Sequence[Ids],
        copies: int,
        seeds: Sequence[Sequence[int]],
        *,
        record: bool = False,
        tape: Tape | None = None,
    ) -> list[list[Sample]]:
        """`copies` samples for each prompt. Their random numbers come from the prompt's own seed, on the CPU, so they
        do not depend on its neighbours or on the device."""
        samples: list[list[Sample]] = [[] for _ in prompts]
        randoms = [np.random.default_rng(seed) for seed in seeds]
        for numbers, count in self._batches(prompts, copies):
            uniforms = np.vstack([randoms[n].random((count, self.max_new_tokens), np.float32) for n in numbers])
            section = tape.section(numbers, len(samples[numbers[0]]), count) if tape else None
            with packed():
                drawn = self._decode([prompts[n] for n in numbers], count, torch.from_numpy(uniforms), record, section)
            for place, number in enumerate(numbers):
                samples[number] += drawn[place * count : (place + 1) * count]
        return samples

    def _batches(self, prompts: Sequence[Ids], copies: int) -> Iterator[tuple[list[int], int]]:
        """(prompts of similar length, copies of each) that fit the cache together."""
        compute, config = self.model.compute, self.model.inner.config.get_text_config()
        most_bytes = CPU_CACHE_BYTES if compute.on_cpu else DEVICE_CACHE_BYTES
        token_bytes = (
            2 * config.num_hidden_layers * config.hidden_size * (4 if compute.on_cpu else compute.dtype.itemsize)
        )
        waiting = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
        while waiting:
            length = len(prompts[waiting[0]]) + self.max_new_tokens
            rows = max(1, min(self.most_rows, most_bytes // (token_bytes * length)))
            count = max(1, rows // copies)
            numbers, waiting = waiting[:count], waiting[count:]
            for done in range(0, copies, rows):
                yield numbers, min(rows, copies - done)

    def _decode(
        self, prompts: Sequence[Ids], copies: int, uniforms: Tensor, record: bool, section: Section | None
    ) -> list[Sample]:
        compute, vocabulary = self.model.compute, self.model.head.vocabulary
        uniforms = uniforms.to(compute.device)  # [rows, max_new_tokens], as are the next two
        tokens, logprobs = torch.zeros_like(uniforms, dtype=torch.long), torch.zeros_like(uniforms)
        kept = None
        if record and self.sampling.truncates:
            kept = uniforms.new_empty(*uniforms.shape, -(-vocabulary // 8), dtype=torch.uint8)
        is_stop = torch.isin(torch.arange(vocabulary), as_index(list(self.stops), torch.device("cpu"))).to(
            compute.device
        )
        stems = padded(prompts, compute.device).repeat_interleave(copies, dim=0)
        live = torch.arange(len(uniforms), device=compute.device)
        finished = torch.zeros_like(live, dtype=torch.bool)
        penalises = self.sampling.repetition_penalty != 1
        block_rows = CPU_BLOCK_ROWS if compute.on_cpu else len(live)

        with section.prompts() if section else nullcontext():
            decoding = self.model.start(prompts, copies, self.max_new_tokens)
        for step in range(self.max_new_tokens):
            for block, logits in zip(live.split(block_rows), decoding.logits.split(block_rows), strict=True):
                history = torch.cat([stems[block], tokens[block]], 1)[:, : stems.shape[1] + step] if penalises else None
                weights = token_weights(self.sampling, logits, history)
                tokens[block, step], logprobs[block, step] = draw(weights, uniforms[block, step])
                if kept is not None:
                    kept[block, step] = pack_kept(weights)
            finished[live] |= is_stop[tokens[live, step]]
            if (compute.on_cpu or step % DEVICE_TOKENS_BETWEEN_CHECKS == 0) and finished[live].any():
                order = _rows_going_on(finished[live].cpu()).to(compute.device)
                if not len(order):
                    break
                decoding.keep(order)
                live = live[order]
            if step + 1 < self.max_new_tokens:
                with section.step(live, step) if section else nullcontext():
                    decoding.advance(tokens[live, step])

        rows = zip(tokens.tolist(), logprobs.tolist(), strict=True)
        return [self._cut(*row, None if kept is None else kept[number]) for number, row in enumerate(rows)]

    def _cut(self, tokens: list[int], logprobs: list[float], kept: Tensor | None) -> Sample:
        """The first stop token is part of the sample, and what follows is not."""
        length = next((number for number, token in enumerate(tokens, 1) if token in self.stops), len(tokens))
        logprob = sum(logprobs[:length])
        if not np.isfinite(logprob):
            raise TuneforkError(
                "the model gave probabilities that are not numbers",
                "Its weights may have diverged in training, or --temperature may be too close to 0.",
                "Try a lower --lr, or --precision fp32.",
            )
        return Sample(
            tokens[:length], tokens[length - 1] in self.stops, logprob, None if kept is None else kept[:length]
        )


def _rows_going_on(finished: Tensor) -> Tensor:
    """The last ones are moved into the gaps, so that few rows of the cache have to move."""
    going = (~finished).nonzero().squeeze(1)
    order = torch.arange(len(going))
    order[finished[: len(going)]] = going[going >= len(going)]
    return order
