"""Going on with smaller batches when memory runs out."""

import gc
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from tunefork.runtime.device_errors import is_out_of_memory
from tunefork.runtime.progress import warn

A = TypeVar("A")
R = TypeVar("R")


class Halving(Generic[A, R]):
    """`work`, which gives one result an item. Whenever memory runs out, it gets half as many items from then on."""

    def __init__(self, work: Callable[[Sequence[A]], Sequence[R]]) -> None:
        self.work = work
        self.most: int | None = None

    def __call__(self, items: Sequence[A]) -> list[R]:
        results: list[R] = []
        while len(results) < len(items):
            part = items[len(results) : len(results) + (self.most or len(items))]
            try:
                results += self.work(part)
                continue
            except (RuntimeError, MemoryError) as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
            self.most = len(part) // 2
            warn(f"memory ran out, so rows now go {self.most:,} at a time")
            gc.collect()  # only here has the error let go of the tensors
        return results
