"""Giving each core a piece of work of its own.

Between two matrix products a small model does little, and PyTorch's threads then wait for Python and for each other.
"""

import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

A = TypeVar("A")
R = TypeVar("R")

LEAST_PIECES_A_WORKER = 2  # with fewer, the others would idle for much of the time while the last one finishes
MOST_WORKERS = 4  # each holds a batch's activations


def in_parts(work: Callable[[slice], None], count: int, most: int) -> None:
    """Call `work` on up to `most` parts of `range(count)` at once, each on a core. It must release the GIL."""
    parts = max(1, min(most, count, torch.get_num_threads()))
    *others, own = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
    running = [_helpers().submit(work, part) for part in others]
    work(own)
    for one in running:
        one.result()


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="tunefork")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def on_all_cores(work: Callable[[A], R], pieces: Sequence[A]) -> Iterator[R]:
    """`map(work, pieces)`, without gradients. Not for a `transformers` forward pass, which may change its model.

    The first piece runs alone, to make whatever the others share, and so do those that would leave a worker idle.
    """
    threads, infer = torch.get_num_threads(), torch.no_grad()
    workers = max(count for count in range(1, MOST_WORKERS + 1) if threads % count == 0)
    is_shared = workers > 1 and len(pieces) > LEAST_PIECES_A_WORKER * workers
    alone = 1 + (len(pieces) - 1) % workers if is_shared else len(pieces)
    yield from map(infer(work), pieces[:alone])
    if not is_shared:
        return

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call of any kind resets its count
        torch.set_num_threads(threads // workers)

    pool, context = ThreadPoolExecutor(workers, initializer=take_share), contextvars.copy_context()
    try:
        yield from pool.map(lambda piece: context.copy().run(infer(work), piece), pieces[alone:])
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers also changed the count that new threads start with
