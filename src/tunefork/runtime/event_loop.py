"""The one event loop on which users' async functions run.

A client or a semaphore belongs to the loop on which it was first used, so this one lasts as long as the process. It has
a thread of its own, since a notebook's thread already runs a loop.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable
from typing import Any


def result_of(awaitable: Awaitable[Any]) -> Any:
    """Wait for `awaitable`, and return or raise what it does."""

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would end the loop, and a future adds its frames to a traceback
            return None, error

    future = asyncio.run_coroutine_threadsafe(outcome(), _loop_of(os.getpid()))
    try:
        value, error = future.result()
    finally:
        future.cancel()  # after Ctrl-C
    if error is not None:
        raise error
    return value


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """A forked process needs its own, since it has none of its parent's threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tunefork-event-loop", daemon=True).start()
    return loop
