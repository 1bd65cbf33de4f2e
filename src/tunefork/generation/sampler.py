"""Several continuations for each of many prompts, and the distribution that their tokens are drawn from."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.generation.options import Sampling
from tunefork.models.causal import CausalModel
from tunefork.models.fast.dense import packed
from tunefork.models.fast.tape import Section, Tape
from tunefork.models.packing import Ids, as_index, padded
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.placement import supports

CPU_ROWS, CPU_CACHE_BYTES = 128, 2**29
WAITING_BATCHES, WAITING_TOKENS = 3, 4096  # of rows that take the places of ended ones, and of all their prompts
MOST_TAPED_LOGITS = 2**27
CPU_BLOCK_ROWS = 32  # whose probabilities stay in the cache together
DEVICE_ROWS, DEVICE_CACHE_BYTES = 1024, 2**31
DEVICE_TOKENS_BETWEEN_CHECKS = 8  # asking an accelerator which rows have finished makes it wait
_DROPPED_BITS, _BINS = 18, 4096  # the leading bits of a float in [0, 1] number these bins in order of size


@dataclass(frozen=True)
class Sample:
    tokens: list[int]  # with the stop token, if it was reached
    complete: bool
    logprob: float  # under the distribution that it was drawn from
    kept: Tensor | None  # [tokens, vocabulary / 8]: the set that each token was drawn from, if recorded


def most_rows(compute: Compute) -> int:
    """How many samples are drawn together."""
    most = CPU_ROWS if compute.on_cpu else DEVICE_ROWS
    return min(most, compute.batch_rows or most)


@dataclass(frozen=True)
class Sampler:
    model: CausalModel
    sampling: Sampling
    stops: Collection[int]
    max_new_tokens: int

    @property
    def most_together(self) -> int:
        """How many samples a call should ask for, so that those that end early have others to take their places."""
        return most_rows(self.model.compute) * (1 + WAITING_BATCHES * self.model.refills)

    def tape_for(self, prompts: Sequence[Ids], copies: int) -> Tape | None:
        """A tape where it pays and fits. In bf16 a whole tape's rounding would show as a divergence."""
        compute, logits = self.model.compute, len(prompts) * copies * self.max_new_tokens * self.model.head.vocabulary
        depth, whole_fits = self.model.frozen_layers, compute.dtype == torch.float32 and logits <= MOST_TAPED_LOGITS
        pays = self.model.decoder is not None and compute.on_cpu and (depth or whole_fits)
        return Tape(prompts, copies, self.max_new_tokens, depth) if pays else None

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
        refills = self.model.refills and tape is None and not self.model.compute.batch_rows
        for numbers, count in self._batches(prompts, copies, refills=refills):
            uniforms = np.vstack([randoms[n].random((count, self.max_new_tokens), np.float32) for n in numbers])
            section = tape.section(numbers, len(samples[numbers[0]]), count) if tape else None
            with packed():
                drawn = self._decode([prompts[n] for n in numbers], count, torch.from_numpy(uniforms), record, section)
            for place, number in enumerate(numbers):
                samples[number] += drawn[place * count : (place + 1) * count]
        return samples

    def _batches(self, prompts: Sequence[Ids], copies: int, *, refills: bool) -> Iterator[tuple[list[int], int]]:
        """(prompts of similar length, copies of each) that fit the cache together."""
        most_bytes = CPU_CACHE_BYTES if self.model.compute.on_cpu else DEVICE_CACHE_BYTES
        most, waiting = most_rows(self.model.compute), sorted(range(len(prompts)), key=lambda n: -len(prompts[n]))
        while waiting:
            size = functools.partial(self.model.cache_bytes, len(prompts[waiting[0]]), new_tokens=self.max_new_tokens)
            rows = next((n for n in range(min(copies, most), 0, -1) if size(n) <= most_bytes), 1)
            count = max(1, min(most // copies, most_bytes // size(copies)))
            if refills and count == most // copies:  # a row that waits needs only its prompt in the cache
                room = min(WAITING_TOKENS // len(prompts[waiting[0]]), most_bytes // size(0))
                count = max(count, min(room, (1 + WAITING_BATCHES) * count))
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
        rows = torch.arange(len(uniforms), device=compute.device)
        finished, steps = torch.zeros_like(rows, dtype=torch.bool), torch.zeros_like(rows)
        penalises = self.sampling.repetition_penalty != 1
        block_rows = CPU_BLOCK_ROWS if compute.on_cpu else len(rows)

        with section.prompts() if section else nullcontext():
            decoding = self.model.start(prompts, copies, self.max_new_tokens, most_rows(compute))
        live = rows[: (started := len(decoding.logits))]
        for turn in itertools.count(1):
            for block, logits in zip(live.split(block_rows), decoding.logits.split(block_rows), strict=True):
                history, at = None, (block, steps[block])
                if penalises:  # a place that is still empty repeats the prompt's first token
                    is_drawn = torch.arange(self.max_new_tokens, device=compute.device) < at[1][:, None]
                    history = torch.cat([stems[block], tokens[block].where(is_drawn, stems[block, :1])], 1)
                weights = token_weights(self.sampling, logits, history)
                tokens[at], logprobs[at] = draw(weights, uniforms[at])
                if kept is not None:
                    kept[at] = pack_kept(weights)
            finished[live] |= is_stop[tokens[live, steps[live]]] | (steps[live] + 1 == self.max_new_tokens)
            checks = compute.on_cpu or turn % DEVICE_TOKENS_BETWEEN_CHECKS == 1 or turn == self.max_new_tokens
            if checks and finished[live].any():
                order = _rows_going_on(finished[live].cpu()).to(compute.device)
                if not len(order) and started == len(rows):
                    break
                decoding.keep(order)
                live = live[order]
            with section.step(live, turn - 1) if section else nullcontext():
                decoding.advance(tokens[live, steps[live]])
            steps[live] += 1
            if joined := len(decoding.logits) - len(live):
                live, started = torch.cat([live, rows[started : started + joined]]), started + joined

        found = zip(tokens.tolist(), logprobs.tolist(), strict=True)
        return [self._cut(*row, None if kept is None else kept[number]) for number, row in enumerate(found)]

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


def reshape(sampling: Sampling, logits: Tensor, history: Tensor | None) -> Tensor:
    """Penalise the tokens in `history` [rows, any], and apply the temperature."""
    if history is not None:
        seen = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, history, True)
        factor = torch.where(logits < 0, sampling.repetition_penalty, 1 / sampling.repetition_penalty)
        logits = logits * factor.where(seen, 1.0)
    return logits if sampling.temperature == 1 else logits / sampling.temperature


def token_weights(sampling: Sampling, logits: Tensor, history: Tensor | None) -> Tensor:
    """[rows, vocabulary]: proportional to each token's probability, and zero outside the kept set."""
    probabilities = reshape(sampling, logits, history).softmax(-1)
    if 0 < sampling.top_k < logits.shape[1]:
        best = probabilities.topk(sampling.top_k).values
        floor = (
            _floor_by_sorting(best, sampling.top_p * best.sum(1, keepdim=True)) if sampling.top_p < 1 else best[:, -1:]
        )
    elif sampling.top_p == 1:
        return probabilities
    elif supports(logits.device, "histogram"):
        floor = _floor_by_histogram(probabilities, sampling.top_p)
        return probabilities.mul_(torch.ge(probabilities, floor, out=torch.empty_like(probabilities)))
    else:
        floor = _floor_by_sorting(probabilities, sampling.top_p)
    return probabilities.masked_fill_(probabilities < floor, 0)


def draw(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The token that each row's number in [0, 1) falls on, and its log-probability."""
    running = weights.cumsum(1)
    total = running[:, -1:]
    target, last = uniforms[:, None] * (1 - 2**-22) * total, weights.shape[1] - 1
    if supports(weights.device, "search"):
        tokens = torch.searchsorted(running, target, right=True).clamp_(max=last)
    else:
        tokens = (running <= target).sum(1, keepdim=True).clamp_(max=last)
        # A parallel sum can step up, by rounding, at a token of no weight.
        tokens = tokens.where(weights.gather(1, tokens) > 0, weights.argmax(1, keepdim=True))
    return tokens.squeeze(1), (weights.gather(1, tokens) / total).log().squeeze(1)


def pack_kept(weights: Tensor) -> Tensor:
    """The kept set as one bit a token: [rows, vocabulary / 8] bytes."""
    if not supports(weights.device, "raw_memory"):
        bits = F.pad((weights > 0).float(), (0, -weights.shape[1] % 8)).unflatten(1, (-1, 8))
        return (bits * (2.0 ** torch.arange(8)).to(bits.device)).sum(2).to(torch.uint8)
    flags = F.pad(weights.bool(), (0, -weights.shape[1] % 8))
    return (flags.view(torch.int64) * 0x0102040810204080 >> 56).to(torch.uint8)  # the product lines 8 flags up


def unpack_kept(packed: Tensor, vocabulary: int) -> Tensor:
    """[rows, vocabulary] to add to logits: 0 in the kept set and minus infinity outside it."""
    return F.embedding(packed.int(), _byte_masks(packed.device)).flatten(1)[:, :vocabulary]


@functools.cache
def _byte_masks(device: torch.device) -> Tensor:
    return (torch.arange(256)[:, None] >> torch.arange(8) & 1).float().log().to(device)


def _floor_by_sorting(probabilities: Tensor, needed: Tensor | float) -> Tensor:
    """[rows, 1]: the smallest probability among the largest ones that together reach `needed`."""
    ordered = probabilities.sort(descending=True).values
    short = (ordered.cumsum(1) < needed).sum(1, keepdim=True)
    last = (ordered > 0).sum(1, keepdim=True) - 1
    return ordered.gather(1, torch.minimum(short, last).clamp(min=0))


def _floor_by_histogram(probabilities: Tensor, share: float) -> Tensor:
    """The same floor, but only the few tokens in the bin where it lies are sorted."""
    bins = (probabilities.view(torch.int32) >> _DROPPED_BITS).bitwise_and_(_BINS - 1)
    mass = probabilities.new_zeros(len(bins), _BINS).scatter_add_(1, bins.long(), probabilities)
    from_top = mass.flip(1).cumsum(1)
    needed = share * from_top[:, -1:]
    passed = (from_top < needed).sum(1, keepdim=True)
    border = _BINS - 1 - passed
    places = (bins.numpy() == border.int().numpy()).ravel().nonzero()[0]  # NumPy is several times as quick here
    rows = torch.from_numpy(places // bins.shape[1])
    counts = rows.bincount(minlength=len(bins))
    candidates = probabilities.new_zeros(len(bins), max(1, int(counts.max())))
    candidates[rows, torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]] = probabilities.flatten()[places]
    return _floor_by_sorting(candidates, needed - F.pad(from_top, (1, 0)).gather(1, passed))
