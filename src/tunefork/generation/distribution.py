"""The distribution that tokens are drawn from, and scored under."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.generation.options import Sampling
from tunefork.runtime.capabilities import supports

_DROPPED_BITS, _BINS = 18, 4096  # the leading bits of a float in [0, 1] number these bins in order of size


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
