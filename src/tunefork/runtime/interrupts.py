"""Ctrl-C, and the signals that ask a process to end, as a `KeyboardInterrupt` that can wait for a good moment."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# From a scheduler or `kill`, from a terminal that closes, and from Ctrl-Break on Windows.
TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def terminations_as_interrupts() -> Iterator[None]:
    """Make `TERMINATIONS` raise `KeyboardInterrupt` for the rest of the process, unless it was told to ignore them."""
    for number in TERMINATIONS:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _interrupt)
    try:
        yield
    except KeyboardInterrupt:
        for number in _handled_here():
            signal.signal(number, signal.SIG_IGN)  # the process is ending, and has temporary files left to remove
        raise


@contextmanager
def interrupt_deferred() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether Ctrl-C or a termination came, and raise `KeyboardInterrupt` after the block.

    Only a second Ctrl-C raises it at once. A signal that the program ignores or handles itself is left alone.
    """
    usual: dict[int, tuple[object, ...]] = {signal.SIGINT: (signal.default_int_handler,)}
    usual |= dict.fromkeys(TERMINATIONS, (signal.SIG_DFL, _interrupt))
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in usual if in_main_thread}
    replaced = {number: handler for number, handler in handlers.items() if handler in usual[number]}
    received = False

    def remember(number: int, frame: object) -> None:
        nonlocal received
        received = True
        if number == signal.SIGINT:
            signal.signal(number, replaced[number])

    try:
        for number in replaced:
            signal.signal(number, remember)
        yield lambda: received
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # a repeated signal must not break off the cleaning up
        raise KeyboardInterrupt


def _handled_here() -> list[int]:
    return [number for number in TERMINATIONS if getattr(signal.getsignal(number), "__module__", "") == __name__]


def _restore_defaults() -> None:
    for number in _handled_here():
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


# A user's function may fork workers, and `multiprocessing` waits for ever for one that SIGTERM does not end.
# The signals are blocked during the fork, since Python forgets one that reaches the child before its hook has run.
if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _handled_here()),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _handled_here()),
        after_in_child=_restore_defaults,
    )
