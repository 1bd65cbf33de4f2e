"""Several stages of the codec at once. Its kernels, zlib and file reads all release the interpreter's lock."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")

_STREAMS_AT_ONCE = 4


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of them None, each made in a second thread while the caller uses the one before."""
    with ThreadPoolExecutor(1, "tunefork-tfrecord") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def side_by_side(streams: Sequence[Iterator[T]]) -> Iterator[T]:
    """The items of a few streams at a time, taken in turn, each stream running in a thread of its own."""
    for first in range(0, len(streams), _STREAMS_AT_ONCE):
        for items in zip_longest(*map(ahead, streams[first : first + _STREAMS_AT_ONCE])):
            yield from (item for item in items if item is not None)
