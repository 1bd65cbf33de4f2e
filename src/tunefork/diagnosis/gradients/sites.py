"""Where in the user's own code the program is."""

import functools
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from tunefork.diagnosis.findings import Level, LineFinding

_LIBRARIES = {"torch", "transformers", "transformers_modules", "peft", "accelerate", "tunefork"}  # even if checked out
_KNOWN_CALLS = {  # by function and the start of its module's name
    "generate": ("transformers", "generate"),
    "sample": ("torch.distributions", "sample"),
    "forward": ("torch.utils.checkpoint", "checkpoint"),
    "apply": ("torch.autograd.function", "function"),
}


class Site(NamedTuple):
    file: str
    line: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


Stack = tuple[Site, ...]
"""The user's frames, innermost first."""


def finding(level: Level, site: Site | None, message: str, fix: str = "") -> LineFinding:
    return LineFinding(level, message, fix, site.file if site else None, site.line if site else None)


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename, frame.f_globals.get("__name__") or "")


@functools.cache
def is_users_file(file: str, module: str) -> bool:
    if module.partition(".")[0] in _LIBRARIES:
        return False
    if module == "__main__" or file.startswith("<"):  # typed at a prompt, or made by a library
        return module == "__main__"
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def frames() -> Iterator[FrameType]:
    """From the innermost out, as far as the top of the script."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_run_code":  # runpy's
        yield frame
        frame = frame.f_back


def frames_outside() -> Iterator[FrameType]:
    """Those that are not the tracer's own."""
    return (frame for frame in frames() if frame.f_globals.get("__package__") != __package__)


def user_stack() -> Stack:
    return tuple(Site(frame.f_code.co_filename, frame.f_lineno) for frame in frames() if is_users(frame))


def stack_of(error: BaseException) -> Stack:
    """The user's frames at the moment that it was raised."""
    passed = reversed(list(traceback.walk_tb(error.__traceback__)))
    return tuple(Site(frame.f_code.co_filename, line) for frame, line in passed if is_users(frame))


def here() -> Site | None:
    return next((Site(frame.f_code.co_filename, frame.f_lineno) for frame in frames() if is_users(frame)), None)


def called_by_user() -> bool:
    """Whether the operation being traced is written in the user's code, and not in a library that it calls."""
    return is_users(next(frames_outside()))


def known_calls() -> dict[str, Site | None]:
    """The library calls under way that switch gradients off for their own reasons, and the line that made each."""
    calls: dict[str, Site | None] = {}
    waiting: list[str] = []
    for frame in frames():
        known = _KNOWN_CALLS.get(frame.f_code.co_name)
        if known and frame.f_globals.get("__name__", "").startswith(known[0]):
            waiting.append(known[1])
        elif waiting and is_users(frame):
            calls |= dict.fromkeys(waiting, Site(frame.f_code.co_filename, frame.f_lineno))
            waiting.clear()
    return dict.fromkeys(waiting) | calls


def within(opened: Stack, now: Stack) -> Site | None:
    """The line of `now` that stands directly in the block, or the decorated function, that began at `opened`."""
    for opening, current in zip(reversed(opened), reversed(now), strict=False):
        if opening != current:
            return current
    return now[max(0, len(now) - len(opened) - 1)] if now else None
