from __future__ import annotations

from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Location
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions

if TYPE_CHECKING:
    from tunefork.data.peeking import PeekResult


@command
def peek(
    data: Data,
    *,
    text: str | None = None,
    label: str | None = None,
    ids: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    config: Location | None = None,
) -> PeekResult:
    """Show how a file is read, and check every row.

    Args:
        data: A file, a glob, a folder of shards, or - for standard input.
    """
    from tunefork.data.peeking import PeekOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    return run(PeekOptions(data, text, label, ids, reading))
