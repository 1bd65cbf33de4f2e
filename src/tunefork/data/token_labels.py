"""Telling files that label tokens or spans, as for named entities, from those that label whole texts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tunefork.data.table import Table
from tunefork.data.values import text_of, unboxed
from tunefork.runtime.errors import TuneforkError

_TAG = re.compile(r"[BIESLUM][-_]\w[\w.-]*|[OBI]")
_BETWEEN_TAGS = re.compile(r"[\s,'\"\[\]]+")
_STARTS = {"start", "start_offset", "begin", "start_idx", "offset"}


def refuse_token_labels(table: Table, columns: Iterable[str]) -> None:
    for column in columns:
        cells = [(unboxed(row[column]), row) for row in table.head if text_of(row[column]).strip()]
        if cells and (_are_tags([cell for cell, _ in cells]) or _are_spans(cells) or _follow_tokens(cells, column)):
            raise TuneforkError(
                f"{column!r} of {table.name} has labels for tokens or spans, such as {text_of(cells[0][0])[:60]!r}",
                "Labelling tokens, as for named entities (NER), is out of scope: a classifier labels whole texts.",
                "If another column has a label for each text, name it with --label.",
            )


def _are_tags(cells: list[Any]) -> bool:
    """Such as `O B-PER I-PER` in a cell, one such tag a row, or the -100 with which `transformers` skips a token."""
    tags = {tag for cell in cells for tag in _BETWEEN_TAGS.split(text_of(cell)) if tag}
    kinds = {tag[0] for tag in tags}
    is_skipping = "-100" in tags and isinstance(cells[0], list)
    return is_skipping or (all(map(_TAG.fullmatch, tags)) and "B" in kinds and bool(kinds & {"O", "I"}))


def _are_spans(cells: list[tuple[Any, dict[str, Any]]]) -> bool:
    """Such as `[[0, 4, "PER"]]`, or dicts with a start."""
    items = [item for cell, _ in cells if isinstance(cell, list | tuple) for item in cell]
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
    others = (other for other in cells[0][1] if other != column)
    return repeats and any(all(len(cell) in _sizes(row[other]) for cell, row in cells) for other in others)


def _sizes(text: Any) -> set[int]:
    """In words and in characters."""
    if isinstance(text := unboxed(text), list | tuple):
        return {len(text)} if all(isinstance(word, str) for word in text) else set()
    return {len(text.split()), len(text)} if isinstance(text, str) else set()
