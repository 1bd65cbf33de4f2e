"""The words of a text, and which of its tokens count toward each."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import regex

from tunefork.data.wording import UNSPACED

# As `split_words`, except that a letter keeps its combining marks (\X).
_WORD = regex.compile(rf"(?!\s)(?=[{UNSPACED}])\X|(?:(?![\s{UNSPACED}])\X)+")


class Word(NamedTuple):
    start: int
    end: int
    tokens: list[int]  # counted from 0, among those that were given


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def words_of(text: str, offsets: Iterable[tuple[int, int]]) -> list[Word]:
    """Give each token, known by its characters in `text`, to exactly one word. Words that get none are left out.

    White space goes to the word after it, or else to the last. Words that share a token become one.
    """
    spans = word_spans(text)
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    words: list[Word] = []
    for token, (start, end) in enumerate(offsets):
        first = min(bisect_right(ends, start), len(spans) - 1)
        last = max(bisect_left(starts, end) - 1, first)
        if not words or words[-1].end <= starts[first]:
            words.append(Word(starts[first], ends[last], []))
        elif words[-1].end < ends[last]:
            words[-1] = words[-1]._replace(end=ends[last])
        words[-1].tokens.append(token)
    return words
