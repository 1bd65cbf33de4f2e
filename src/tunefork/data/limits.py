"""How long and how deep a row may be. Both limits lie far above real rows, and keep a refusal cheap."""

from typing import Any

LONGEST_ROW = 120_000_000
"""The bytes of one row of a text file, once unpacked: a line, a row of CSV, a JSON value or a document."""
DEEPEST_NESTING = 40
"""The levels of lists and objects in one row, the row itself included. Parquet cannot read back many more."""


def is_too_deep(row: Any) -> bool:
    """Whether lists and dicts are nested beyond `DEEPEST_NESTING`. It does not recurse, so any depth is safe."""
    level = [row]
    for _ in range(DEEPEST_NESTING + 1):
        nested = [value for value in level if isinstance(value, list | tuple | dict)]
        if not nested:
            return False
        level = [inner for value in nested for inner in (value.values() if isinstance(value, dict) else value)]
    return True
