"""What the review page shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tunefork.augmentation.output import OutputRow, names_of, output_columns
from tunefork.augmentation.real_rows import RealRows
from tunefork.data.examples import by_label, evenly_spaced

REAL_ROWS_A_LABEL = 20  # besides the source rows


class RealRow(NamedTuple):
    number: int
    text: str
    label: str
    first: str | None = None  # of a pair


@dataclass(frozen=True)
class Review:
    path: Path  # of the page
    out: str  # the name of the file that holds `rows`
    columns: list[str]  # as that file names them: those of a pair's first text, if any, the text and the label
    labels: list[str]  # as that file spells them, here and in the rows
    real: list[RealRow]  # the source rows of `rows`, and some more of each label
    rows: list[OutputRow]

    @classmethod
    def of(cls, path: Path, out: Path, rows: RealRows, new_rows: Sequence[OutputRow]) -> "Review":
        names = dict(sorted(names_of(rows).items()))
        shown = {row.source_row for row in new_rows}
        for group in by_label(rows.examples).values():
            shown |= {example.number for example in evenly_spaced(group, REAL_ROWS_A_LABEL)}
        real = [
            RealRow(one.number, one.text, names[one.label], one.first) for one in rows.examples if one.number in shown
        ]
        spelled = [row._replace(label=names.get(row.label, row.label)) for row in new_rows]
        return cls(path, out.name, output_columns(rows), list(names.values()), real, spelled)
