"""Measures side by side, for the commands that tune a generator."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

_STYLES = {"agreement": ".3f", "reward": ".3f", "perplexity": ",.1f", "distinct_2": ".3f", "words": ".1f"}


def measures_table(columns: Mapping[str, Any], *, without: str = "") -> Table:
    table = Table("", box=None, pad_edge=False)
    for title in columns:
        table.add_column(title, justify="right")
    for name, style in _STYLES.items():
        values = [getattr(measures, name, None) for measures in columns.values()]
        if name != without and any(value is not None for value in values):
            table.add_row(name.replace("_", "-"), *("" if value is None else format(value, style) for value in values))
    return table
