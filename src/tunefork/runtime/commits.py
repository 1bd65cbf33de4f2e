"""The commit that each Hub name stands for while a command runs. A run stores them, and resumes with them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_commits: ContextVar[dict[str, str]] = ContextVar("commits")


def commits() -> dict[str, str]:
    """The commits by name, to read and to add to. Outside `commits_kept` none is kept."""
    return _commits.get({})


@contextmanager
def commits_kept() -> Iterator[None]:
    """In this block a name keeps the commit that it first has, even if its branch moves on."""
    outer = _commits.set(dict(commits()))
    try:
        yield
    finally:
        _commits.reset(outer)


def restore_commits(stored: object) -> None:
    """Give the names the commits that a run stored. Runs of earlier releases have none."""
    if isinstance(stored, dict):
        commits().update({name: commit for name, commit in stored.items() if re.fullmatch("[0-9a-f]{40}", str(commit))})
