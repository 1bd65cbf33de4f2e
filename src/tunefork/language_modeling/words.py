"""The words of a text, and which of its tokens count toward each."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import regex

from tunefork.data.wording import UNSPACED

# As `split_words`, except that a letter keeps its combining marks (\X).
_WORD = regex.compile(rf"(?!\s)(?=[{UNSPACED}])\X|(?:(?![\s{UNSPACED}])\X)+")


class Word(NamedTuple):
    start: int
    end: int
    positions: list[int]  # of its tokens


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def words_of(text: str, offsets: Mapping[int, tuple[int, int] | None]) -> list[Word]:
    """Give each token, known by its position and its characters, to exactly one word. Words with none are left out.

    White space goes to the word after it, or else to the last. Words that share a token become one. Tokens that are
    not in the text make an empty word at its end.
    """
    spans = word_spans(text)
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    words: list[Word] = []
    outside = Word(len(text), len(text), [])
    for position, span in offsets.items():
        if span is None:
            outside.positions.append(position)
            continue
        first = min(bisect_right(ends, span[0]), len(spans) - 1)
        last = max(bisect_left(starts, span[1]) - 1, first)
        if not words or words[-1].end <= starts[first]:
            words.append(Word(starts[first], ends[last], []))
        elif words[-1].end < ends[last]:
            words[-1] = words[-1]._replace(end=ends[last])
        words[-1].positions.append(position)
    return [*words, outside] if outside.positions else words
