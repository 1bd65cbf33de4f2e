"""The text that each token stands for, and the word that it belongs to."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tunefork.models.special_tokens import decode

_LONGEST_CHARACTER = 4  # in tokens of one byte each


def pieces_of_text(text: str, offsets: Sequence[tuple[int, int]]) -> list[str]:
    """Each token's characters, with the spaces before them. A character of several tokens goes to the last."""
    pieces, done = [], 0
    for (_, end), (next_start, _) in pairwise([*offsets, (len(text), len(text))]):
        end = min(end, next_start)
        pieces.append(text[done:end])
        done = max(done, end)
    return pieces


def pieces_of_ids(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """What each token adds to the decoded text. A character of several tokens goes to the last."""
    pieces, context, pending = [], 0, 0
    for end in range(1, len(ids) + 1):
        before, after = decode(tokenizer, ids[context:pending]), decode(tokenizer, ids[context:end])
        if after.endswith("\ufffd") and end - pending < _LONGEST_CHARACTER and end < len(ids):
            pieces.append("")
        else:
            pieces.append(after[len(before) :])
            context, pending = pending, end
    return pieces


def words_of_pieces(tokenizer: Any, pieces: Sequence[str]) -> list[int]:
    """A number for each token that is the same within a word, as the tokenizer itself splits words."""
    text = "".join(pieces)
    splitter = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    # By their ends, so that a token that is only a space belongs to the word after it.
    if splitter is None:
        ends = [word.end() for word in re.finditer(r"\S+", text)]
    else:
        ends = [end for _, (_, end) in splitter.pre_tokenize_str(text)]
    words, done = [], 0
    for piece in pieces:
        done += len(piece)
        words.append(bisect_right(ends, done - 1 if piece else done))
    return words
