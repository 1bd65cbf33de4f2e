"""Giving each core a piece of work of its own.

Between two matrix products a small model does little, and PyTorch's threads then wait for Python and for each other.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

A = TypeVar("A")
R = TypeVar("R")

LEAST_PIECES_A_WORKER = 4  # with fewer, the others would idle for much of the time while the last one finishes
MOST_WORKERS = 4  # each holds a batch's activations


def on_all_cores(work: Callable[[A], R], pieces: Sequence[A]) -> Iterator[R]:
    """`map(work, pieces)`, without gradients. The first piece runs alone, to make whatever the others share."""
    threads, infer = torch.get_num_threads(), torch.no_grad()
    workers = max(count for count in range(1, MOST_WORKERS + 1) if threads % count == 0)
    alone = len(pieces) if workers == 1 or len(pieces) < LEAST_PIECES_A_WORKER * workers else 1
    yield from map(infer(work), pieces[:alone])
    if alone == len(pieces):
        return

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call of any kind resets its count
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=take_share)
    try:
        yield from pool.map(infer(work), pieces[alone:])
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers also changed the count that new threads start with
