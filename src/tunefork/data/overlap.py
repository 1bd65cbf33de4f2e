"""Keeping what was trained on out of the rows of `--eval`."""

import hashlib
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

import regex

from tunefork.runtime.progress import note

Row = TypeVar("Row")

_BLANK = regex.compile(r"[\s\p{Default_Ignorable_Code_Point}]+")


def text_key(text: str) -> int:
    """A number of 64 bits that is the same for a text in any case, width of characters and white space."""
    bare = _BLANK.sub("", unicodedata.normalize("NFKC", text).casefold())
    return int.from_bytes(hashlib.blake2b(bare.encode(errors="replace"), digest_size=8).digest(), "little")


def unseen(rows: Sequence[Row], was_trained_on: Callable[[Row], bool], kind: str = "rows") -> list[Row]:
    """Return the rows of --eval that may be measured on, and say how many may not."""
    kept = [row for row in rows if not was_trained_on(row)]
    if len(kept) < len(rows):
        note(f"left out {len(rows) - len(kept):,} of {len(rows):,} {kind} of --eval, which are trained on")
    return kept
