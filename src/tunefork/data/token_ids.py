"""A row of token ids, from a list or from text, without its padding."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.data.values import text_of, unboxed
from tunefork.runtime.errors import TuneforkError

MASKS = ("attention_mask", "input_mask")
TYPES = ("token_type_ids", "segment_ids")
COMPANIONS = (*MASKS, *TYPES)
BARE_IDS = dict.fromkeys(("add_special_tokens", "return_attention_mask", "return_token_type_ids", "verbose"), False)
"""The options with which a tokenizer gives a text's own ids, however many, and spends no time on anything else."""

_ONE_NUMBER = re.compile(r"-?\d+([ ,]\d{3}){0,2}([.,]\d+)?")  # such as 4,5 or 12 500
_WRITTEN_ID = re.compile(r"(-?[0-9]{1,18})(?:\.0*)?")


@dataclass(frozen=True)
class IdRow:
    ids: list[int]
    types: list[int] | None
    had_mask: bool
    """Whether a mask said where the padding is. If not, `ids` may still hold some."""


def id_row(row: Mapping[str, Any], column: str, place: str) -> IdRow:
    """The ids in `row[column]`, which are none for an empty cell. `place` names the file and the row in errors."""
    ids = _integers(row, column, place)
    mask = _companion(row, MASKS, len(ids), place)
    types = _companion(row, TYPES, len(ids), place)
    if mask is None:
        return IdRow(ids, types, had_mask=False)
    if odd := set(mask) - {0, 1}:
        raise TuneforkError(f"the mask holds {min(odd)} ({place})", "It must be 1 for a token and 0 for padding.")
    start = mask.index(1) if 1 in mask else 0
    kept = slice(start, start + sum(mask))
    if 0 in mask[kept]:
        raise TuneforkError(
            f"the mask has a 0 between tokens ({place}, position {mask.index(0, start) + 1})",
            "Padding can only come before or after the tokens. Is this a mask of another kind?",
        )
    return IdRow(ids[kept], None if types is None else types[kept], had_mask=True)


def between_padding(ids: Sequence[int], padding: int | None) -> slice:
    real = [position for position, token in enumerate(ids) if token != padding]
    return slice(real[0], real[-1] + 1) if real else slice(0)


def parse_ids(value: Any) -> list[int] | None:
    """The whole numbers in a list, or in text such as `[1, 2]` or `1 2`. None if the value holds anything else."""
    value = unboxed(value)
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int}:
            return list(value)
        if len(value) == 1 and isinstance(value[0], list | str | bytes):  # a batch of one, or a TFRecord's bytes
            return parse_ids(value[0])
        whole = all(isinstance(item, int) or (isinstance(item, float) and item.is_integer()) for item in value)
        return [int(item) for item in value] if whole else None
    words = text_of(value).strip().lstrip("[(").rstrip("])").replace(",", " ").split()
    found = [int(match[1]) for word in words if (match := _WRITTEN_ID.fullmatch(word))]
    return found if len(found) == len(words) else None


def are_ids(values: list[Any]) -> bool:
    """Whether a column holds rows of token ids, and not single numbers or masks."""
    if all(_ONE_NUMBER.fullmatch(text_of(value).strip()) for value in values):
        return False
    rows = [row for value in values if (row := parse_ids(value)) is not None]
    mostly_lists = 2 * sum(len(row) > 1 for row in rows) >= len(rows) == len(values)
    return mostly_lists and any(token > 1 for row in rows for token in row)


def _integers(row: Mapping[str, Any], column: str, place: str) -> list[int]:
    integers = parse_ids(row[column])
    if integers is None:
        text = text_of(row[column])
        raise TuneforkError(
            f"{column!r} holds {text[:60]!r}, which is not a list of whole numbers ({place})",
            "The list was shortened with '...' when it was saved, so save it again in full."
            if re.search(r"\d,? \.\.\.,? ", text)
            else "Token ids look like [101, 2023, 102] or 101 2023 102. --ids and --text pick another column.",
        )
    return integers


def _companion(row: Mapping[str, Any], names: tuple[str, ...], length: int, place: str) -> list[int] | None:
    column = next((column for column in row if column.lower() in names), None)
    values = _integers(row, column, place) if column else []
    if values and len(values) != length:
        raise TuneforkError(
            f"{column!r} has {len(values):,} values for {length:,} token ids ({place})", "It needs one for each id."
        )
    return values or None
