"""What a check says."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Level = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    fix: str = ""  # empty for a pass


@dataclass(frozen=True)
class LineFinding(Finding):
    """A finding about a line of the user's code. One about the run as a whole has no file."""

    file: str | None = None
    line: int | None = None


def any_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "fail" for finding in findings)


def counted(number: int, thing: str, plural: str = "") -> str:
    return f"{number:,} {thing if number == 1 else plural or thing + 's'}"
