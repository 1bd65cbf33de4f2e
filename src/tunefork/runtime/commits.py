"""The commit that each Hub name stands for while a command runs. A run stores them, and resumes with them."""

import re
from contextlib import AbstractContextManager
from contextvars import ContextVar

from tunefork.runtime.context import set_within

_commits: ContextVar[dict[str, str]] = ContextVar("commits")


def commits() -> dict[str, str]:
    """The commits by name, to read and to add to. Outside `commits_kept` none is kept."""
    return _commits.get({})


def commits_kept() -> AbstractContextManager[object]:
    """In this block a name keeps the commit that it first has, even if its branch moves on."""
    return set_within(_commits, dict(commits()))


def restore_commits(stored: object) -> None:
    """Give the names the commits that a run stored. Runs of earlier releases have none."""
    if isinstance(stored, dict):
        commits().update({name: commit for name, commit in stored.items() if re.fullmatch("[0-9a-f]{40}", str(commit))})
