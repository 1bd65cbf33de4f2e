"""Two stages of the codec at once. Its kernels, zlib and file reads all release the interpreter's lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of them None, each made in a second thread while the caller uses the one before."""
    with ThreadPoolExecutor(1, "tunefork-tfrecord") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
