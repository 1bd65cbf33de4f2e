"""Several processes at one command, under `torchrun -m tunefork`. Anywhere else, all of this is a plain call.

Every process runs the same code on the same rows, and they differ only inside `spread` and `on_first`, and between
`share` and `gathered`. Each meeting starts with `exchange`. A process that fails goes to one more exchange with its
error in place of a value, so the others raise it wherever they meet next, and none is left waiting.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tunefork.runtime.device_errors import is_out_of_memory, reason
from tunefork.runtime.errors import TuneforkError

if TYPE_CHECKING:
    from torch import Tensor

P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R")

LONGEST_WAIT = timedelta(days=1)  # for a process that is at work; one that has died is noticed at once


@dataclass
class _Group:
    rank: int = 0
    size: int = 1
    apart: bool = False  # inside `spread` or `on_first`, where a process is on its own
    failure_known: bool = False  # to all of them
    lost: bool = False
    gpus: Any = None  # the same processes, connected through NCCL


_group = _Group()


def is_first() -> bool:
    """Whether this is the process that prints and writes. Once one has died, all the others speak for themselves."""
    return _group.rank == 0 or _group.lost


def count() -> int:
    return 1 if _group.apart else _group.size


def rank() -> int:
    return 0 if _group.apart else _group.rank


def share(items: Sequence[A]) -> Sequence[A]:
    """This process's items, dealt out in turn. It may get none."""
    return items if count() == 1 else items[rank() :: count()]


def gathered(own: Sequence[R]) -> list[R]:
    """Undo `share`: from one value for each item of this process, those of all the items, in their order."""
    shares = exchange(own)
    return [shares[number % len(shares)][number // len(shares)] for number in range(sum(map(len, shares)))]


def spread(work: Callable[[Sequence[A]], Sequence[R]], items: Sequence[A]) -> list[R]:
    """`work(items)`, which gives one result an item. Each process does its share, and all get all the results.

    The results are pickled, so they hold no tensors of an accelerator. What else `work` changes stays in its process.
    """
    if count() == 1:
        return list(work(items))
    require_same("the number of rows", len(items))
    own = share(items)
    with _apart():
        results = list(work(own)) if len(own) else []
    return gathered(results)


def on_first(function: Callable[P, R]) -> Callable[P, R]:
    """For writing: the first process calls `function`, once all have got this far, and all get its result."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        exchange(None)  # the others may still be reading what it will change
        mine = rank() == 0
        with _apart():
            result: Any = function(*args, **kwargs) if mine else None
        return exchange(result)[0]

    return call


def require_same(what: str, value: object) -> None:
    if any(other != value for other in exchange(value)):
        raise TuneforkError(
            f"the processes do not agree on {what}", "Start all with the same command, versions and files."
        )


def exchange(value: R) -> list[R]:
    """Every process's value, the first one's first."""
    if count() == 1:
        return [value]
    values, errors = zip(*_meet((value, None)), strict=True)
    _group.failure_known = any(errors)
    if any(errors):
        raise _gravest(errors)
    return list(values)


def add_up(tensors: Sequence[Tensor]) -> None:
    """Replace each of `tensors` by its sum over the processes."""
    if count() == 1 or not tensors:
        return
    import torch.distributed as dist

    device = tensors[0].device
    has_own_gpu = device.type == "cuda" and str(device.index) == os.environ.get("LOCAL_RANK")
    direct = all(exchange(has_own_gpu and dist.is_nccl_available()))
    with _connected():
        if direct and _group.gpus is None:
            _group.gpus = dist.new_group(backend="nccl")
        sums = [(tensor if direct else tensor.cpu()).detach().contiguous() for tensor in tensors]
        for pending in [dist.all_reduce(one, group=_group.gpus if direct else None, async_op=True) for one in sums]:
            pending.wait()
    for tensor, total in zip(tensors, sums, strict=True):
        tensor.detach().copy_(total)  # which does nothing where they are the same memory


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors if rank() else ():
        tensor.detach().zero_()
    add_up(tensors)


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process, it fails in all."""
    if count() == 1:
        yield
        return
    _group.failure_known = False
    try:
        yield
    except BaseException as error:
        if not (_group.failure_known or _group.lost):
            _group.failure_known, gravest = True, error
            with suppress(TuneforkError):
                gravest = _gravest([error, *(theirs for _, theirs in _meet((None, _for_the_others(error))))])
            if gravest is not error:
                raise gravest from error
        raise
    exchange(None)


@contextmanager
def joined() -> Iterator[None]:
    """Connect to the other processes that `torchrun` started, if there are any, and take this one's GPU."""
    global _group
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:
        yield
        return
    import torch
    import torch.distributed as dist

    # Imported later, it would keep the group in its default arguments, and Gloo's threads could then abort the exit.
    import torch.distributed.nn  # noqa: F401

    dist.init_process_group("gloo", timeout=LONGEST_WAIT)
    _group = _Group(dist.get_rank(), dist.get_world_size())
    for backend in (torch.cuda, torch.xpu):
        if backend.is_available():
            backend.set_device(int(os.environ.get("LOCAL_RANK", 0)) % backend.device_count())
    try:
        yield
    finally:
        if not _group.lost:
            with suppress(TuneforkError):
                _meet((None, None))  # torchrun ends the rest when one exits with an error, so let the first print it
            # Gloo's threads need the GIL to free their last tensors, and torch 2.4 holds it while it waits for them.
            time.sleep(0.1)
            dist.destroy_process_group()
        _group = _Group()


def _meet(message: tuple[Any, BaseException | None]) -> list[Any]:
    import torch.distributed as dist

    messages: list[Any] = [None] * _group.size
    with _connected():
        dist.all_gather_object(messages, message)
    return messages


def _gravest(errors: Sequence[BaseException | None]) -> BaseException:
    """After running out of memory the processes try again, which they cannot if one has failed for another reason."""
    return min(filter(None, errors), key=is_out_of_memory)


def _for_the_others(error: BaseException) -> BaseException:
    name = f"process {_group.rank + 1} of {_group.size}"
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    if is_out_of_memory(error):
        return MemoryError(f"{name}: {reason(error)}")
    if isinstance(error, TuneforkError):
        return TuneforkError(error.problem, *error.details, f"This happened in {name}.")
    return TuneforkError(f"{name} failed: {type(error).__name__}: {reason(error)}")


@contextmanager
def _connected() -> Iterator[None]:
    """A meeting that was broken off leaves the processes out of step, so there is none after it."""
    _group.lost = True
    try:
        yield
    except RuntimeError as error:
        advice = "It may have been killed, or have lost the network. Start all again with --resume."
        raise TuneforkError("another process has stopped answering", reason(error), advice) from error
    _group.lost = False


@contextmanager
def _apart() -> Iterator[None]:
    before, _group.apart = _group.apart, True
    try:
        yield
    finally:
        _group.apart = before
