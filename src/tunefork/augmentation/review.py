"""What the review page shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class RealRow(NamedTuple):
    number: int
    text: str
    label: str


class WrittenRow(NamedTuple):
    text: str
    label: str
    source_row: int  # 0 where the label has no real row
    confidence: float


@dataclass(frozen=True)
class Review:
    path: Path  # of the page
    out: str  # the name of the file that holds `rows`
    text_column: str  # as that file names it, as is the next
    label_column: str
    labels: list[str]  # as that file spells them
    real: list[RealRow]  # the source rows of `rows`, and some more of each label
    rows: list[WrittenRow]
