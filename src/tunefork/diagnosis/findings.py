"""What a check says."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Level = Literal["pass", "warn", "fail"]
_NAMES_SHOWN = 3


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


@dataclass(frozen=True)
class CheckFinding(Finding):
    """A finding of `doctor`, with the name of the check that made it."""

    check: str = ""


@dataclass(frozen=True)
class TraceResult:
    findings: list[LineFinding]
    steps: int
    backward_passes: int
    stopped: bool  # by the trace, before the script's own end

    @property
    def failed(self) -> bool:
        return any_failed(self.findings)


def any_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "fail" for finding in findings)


def named(parameters: Sequence[str], among: Collection[str] = ()) -> str:
    """A few names in full. Many go by their module, if they are all that it has `among` the others."""
    if len(parameters) <= _NAMES_SHOWN:
        return " and ".join(filter(None, [", ".join(parameters[:-1]), parameters[-1]]))
    parts = parameters[0].split(".")
    for module in (".".join(parts[:depth]) for depth in range(1, len(parts))):
        if {name for name in among if name.startswith(f"{module}.")} == set(parameters):
            return f"the {len(parameters):,} parameters of {module}"
    return f"{', '.join(parameters[: _NAMES_SHOWN - 1])} and {len(parameters) - _NAMES_SHOWN + 1:,} more parameters"
