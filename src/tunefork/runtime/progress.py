"""Notes, warnings and progress. All go to standard error, so that standard output holds only the result.

Of several processes, only the first shows them. What cannot be shown is dropped, and the work goes on.
Control characters are spelled out here, so a message may hold any text.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from tunefork.runtime.errors import visible, visible_lines
from tunefork.runtime.processes import is_first
from tunefork.runtime.spelling import respelled

SECONDS_BETWEEN_LINES = 20


class Advance(Protocol):
    def __call__(self, count: int = 1, status: str = "") -> None: ...


def note(message: str) -> None:
    if _is_shown():
        with suppress(OSError):
            print(visible_lines(respelled(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def progress(title: str, total: int | None = None, done: int = 0) -> Iterator[Advance]:
    """Yield a function to call as work gets done: a bar on a terminal, an occasional plain line in a log."""
    if not (_is_shown() and sys.stderr.isatty()):
        yield _Lines(title, total, done)
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn() if total else bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    console = Console(stderr=True)
    bar = bars.Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task(visible(respelled(title)), total=total, completed=done, status="")
    try:
        bar.start()
        yield lambda count=1, status="": bar.update(task, advance=count, status=visible(status))
    finally:
        with suppress(OSError):  # the terminal has been closed
            bar.stop()


def _is_shown() -> bool:
    return is_first() and sys.stderr is not None and not getattr(sys.stderr, "closed", False)


class _Lines:
    def __init__(self, title: str, total: int | None, done: int) -> None:
        self.title, self.total, self.done = title, total, done
        self.printed_at = time.monotonic()

    def __call__(self, count: int = 1, status: str = "") -> None:
        self.done += count
        if time.monotonic() - self.printed_at >= SECONDS_BETWEEN_LINES:
            self.printed_at = time.monotonic()
            of_total = f"/{self.total:,}" if self.total else ""
            note(f"{self.title}: {self.done:,}{of_total}  {status}".rstrip())
