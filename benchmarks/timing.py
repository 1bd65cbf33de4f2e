"""How the speed benchmarks measure: seconds, and the time that the matrix products alone would take."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.results import Row
from tunefork.models.fast import onednn
from tunefork.runtime import int8

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
PEAK_SHAPES = [(1024, 768, 768), (1024, 3072, 768), (2048, 768, 3072)]  # rows, inputs, outputs


class Timed(NamedTuple):
    seconds: float
    operations: float  # multiplications and additions in tunefork's linear layers
    result: Any = None


@dataclass(frozen=True)
class Race:
    peer: Timed
    ours: Timed
    batch_size: int  # the peer's best


@contextlib.contextmanager
def counting() -> Iterator[list[int]]:
    """The operations of each product that a fast path runs, forward or backward, in any thread."""
    counts = []

    def counted(product):
        def run(x, *others, **options):
            y = product(x, *others, **options)
            counts.append(2 * x.numel() * y.shape[1])
            return y

        return run

    floats = mock.patch.multiple(onednn, linear=counted(onednn.linear), matmul=counted(onednn.matmul))
    with floats, mock.patch.object(int8, "_product", counted(int8._product)):
        yield counts


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> Timed:
    with counting() as counts:
        started = time.perf_counter()
        result = job(*arguments, **options)
        return Timed(time.perf_counter() - started, sum(counts), result)


def timed_steps(train: Callable[..., Any], *arguments: Any, **options: Any) -> Timed:
    """The mean from one optimizer step to the next, which is a whole step of any library, the first left out."""
    marks = []
    with counting() as counts, register_optimizer_step_post_hook(lambda *_: marks.append(_now(counts))):
        result = train(*arguments, **options)
    (started, before), (ended, after), steps = marks[0], marks[-1], len(marks) - 1
    return Timed((ended - started) / steps, (after - before) / steps, result)


def row(work: str, peer_name: str, peer: Timed, ours: Timed, **others: Any) -> Row:
    return Row(work, peer_name, peer.seconds, ours.seconds, operations=ours.operations, **others)


def race(peer: Callable[[int], Any], ours: Callable[[], Any], batch_sizes: tuple[int, ...]) -> Race:
    """A round of each side for each of the peer's batch sizes. Each side gets its best."""
    rounds = [(timed(peer, size), timed(ours), size) for size in batch_sizes]
    best, _, size = min(rounds, key=lambda one: one[0].seconds)
    return Race(best, min((run for _, run, _ in rounds), key=lambda run: run.seconds), size)


@torch.no_grad()
def peak_rate(precision: str, tiny: bool) -> float:
    """Operations a second in the quickest single product, of large matrices in the cache, by either library."""
    rates = []
    for rows, inputs, outputs in PEAK_SHAPES[: 1 if tiny else None]:
        x, weight = (torch.randn(size, inputs).to(DTYPES.get(precision, torch.float32)) for size in (rows, outputs))
        ways = [(torch.mm, weight.t()), (torch.mm, weight.t().contiguous())]
        ways += [(onednn.linear, onednn.pack(weight))] if onednn.usable(x) else []
        if precision == "int8":
            x, ways = x.abs().to(torch.uint8), [(int8._product, int8.quantize(weight))]
        for (product, matrix), _ in itertools.product(ways, range(4)):
            started = time.perf_counter()
            product(x, matrix)
            rates.append(2 * rows * inputs * outputs / (time.perf_counter() - started))
    return max(rates)


def _now(counts: list[int]) -> tuple[float, int]:
    return time.perf_counter(), sum(counts)
