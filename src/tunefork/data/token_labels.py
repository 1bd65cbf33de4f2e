"""Telling files that label tokens or spans, as for named entities, from those that label whole texts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tunefork.data.cell_lists import structure_of
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.runtime.errors import TuneforkError

_TAG = re.compile(r"[BIESLUM][-_]\w[\w.-]*|[OBI]")
_BETWEEN_TAGS = re.compile(r"[\s,'\"\[\]]+")
_OFFSETS = re.compile(r"\[\[\d+, \d+\]")
_STARTS = {"start", "start_offset", "begin", "start_idx", "offset"}


def refuse_token_labels(table: Table, columns: Iterable[str]) -> None:
    for column in columns:
        cells = [(structure_of(row[column]), row) for row in table.head if text_of(row[column]).strip()]
        if cells and (_are_tags([cell for cell, _ in cells]) or _are_spans(cells) or _follow_tokens(cells, column)):
            raise TuneforkError(
                f"{column!r} of {table.name} has labels for tokens or spans, such as {text_of(cells[0][0])[:60]!r}",
                "Labelling tokens, as for named entities (NER), is out of scope: a classifier labels whole texts.",
                "If another column has a label for each text, name it with --label.",
            )


def _are_tags(cells: list[Any]) -> bool:
    """Such as `O B-PER I-PER` in a cell, one such tag a row, or the -100 with which `transformers` skips a token."""
    tags = {tag for cell in cells for tag in _BETWEEN_TAGS.split(text_of(cell)) if tag}
    if all(isinstance(cell, str) for cell in cells) and not all(map(_TAG.fullmatch, tags)):  # CoNLL's last field
        tags = {cell.split()[-1] for cell in cells}
    kinds = {tag[0] for tag in tags}
    is_skipping = "-100" in tags and isinstance(cells[0], list)
    return is_skipping or (all(map(_TAG.fullmatch, tags)) and "B" in kinds and bool(kinds & {"O", "I"}))


def _are_spans(cells: list[tuple[Any, dict[str, Any]]]) -> bool:
    """Such as `[[0, 4, "PER"]]`, dicts with a start, or `{"name": {"Ann": [[0, 2]]}}`."""
    items = [item for cell, _ in cells if isinstance(cell, list | tuple) for item in cell]
    if all(isinstance(cell, Mapping) for cell, _ in cells):
        return any(_OFFSETS.search(text_of(cell)) for cell, _ in cells)
    return bool(items) and all(
        (isinstance(item, Mapping) and bool(_STARTS & item.keys()))
        or (isinstance(item, list | tuple) and len(item) > 2)
        for item in items
    )


def _follow_tokens(cells: list[tuple[Any, dict[str, Any]]], column: str) -> bool:
    """Whether each is a list that repeats a value at times, with an item for each word of another column."""
    if not all(isinstance(cell, list | tuple) for cell, _ in cells):
        return False
    repeats = any(len(set(map(str, cell))) < len(cell) for cell, _ in cells)
    if 2 * sum(len(set(map(str, cell))) < len(cell) for cell, _ in cells) > len(cells):  # so they are no sets
        lengths = Counter(len(cell) for cell, _ in cells)
        if len(lengths) > 2 and lengths.most_common(1)[0][1] < 0.8 * len(cells):  # nor a mark for each label
            return True
    others = (other for other in cells[0][1] if other != column)
    return repeats and any(all(len(cell) in _sizes(row[other]) for cell, row in cells) for other in others)


def _sizes(text: Any) -> set[int]:
    """In words and in characters."""
    if isinstance(text := structure_of(text), list | tuple):
        return {len(text)} if all(isinstance(word, str) for word in text) else set()
    return {len(text.split()), len(text)} if isinstance(text, str) else set()
