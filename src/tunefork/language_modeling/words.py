"""The words of a text, and which of its tokens count toward each."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from tunefork.data.wording import UNSPACED
from tunefork.models.tokenizing import Span

# As `split_words`, except that a letter keeps its combining marks (\X).
_WORD = regex.compile(rf"(?!\s)(?=[{UNSPACED}])\X|(?:(?![\s{UNSPACED}])\X)+")


class Word(NamedTuple):
    start: int
    end: int
    positions: list[int]  # of its tokens


def word_spans(text: str) -> Iterator[Span]:
    return (word.span() for word in _WORD.finditer(text))


def words_of(text: str, offsets: Iterable[tuple[int, Span | None]]) -> Iterator[Word]:
    """Give each token, known by its position and its characters, to exactly one word. Words with none are left out.

    White space goes to the word after it, or else to the last. Words that share a token become one. Tokens that are
    not in the text make an empty word at its end.
    """
    starts, ends = array("i"), array("i")
    for start, end in word_spans(text):
        starts.append(start)
        ends.append(end)
    word, outside = None, Word(len(text), len(text), [])
    for position, span in offsets:
        if span is None:
            outside.positions.append(position)
            continue
        first = min(bisect_right(ends, span[0]), len(ends) - 1)
        last = max(bisect_left(starts, span[1]) - 1, first)
        if word is None or word.end <= starts[first]:
            if word is not None:
                yield word
            word = Word(starts[first], ends[last], [])
        elif word.end < ends[last]:
            word = word._replace(end=ends[last])
        word.positions.append(position)
    yield from (one for one in (word, outside) if one is not None and one.positions)
