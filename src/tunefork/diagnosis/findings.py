"""What a check says."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    fix: str = ""  # empty for a pass
