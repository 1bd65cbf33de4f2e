"""Words and their variety, also in scripts that put no spaces between words."""

import re
from collections.abc import Iterable
from itertools import pairwise

import regex

UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff65"  # Thai, Japanese, Chinese
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_SPACE_BY_UNSPACED = re.compile(f"(?<=[{UNSPACED}]) +| +(?=[{UNSPACED}])")
_MARK = regex.compile(r"[\p{P}\p{S}]")  # `re` has no such class, and its \W takes vowel signs for punctuation


def split_words(text: str) -> list[str]:
    """Split a text at spaces. In an unspaced script each character counts as a word."""
    return _WORD.findall(text)


def join_words(parts: Iterable[str]) -> str:
    """Join words with spaces, except beside a character of an unspaced script."""
    return _SPACE_BY_UNSPACED.sub("", " ".join(parts))


def words(text: str) -> list[str]:
    """`split_words`, in lower case."""
    return split_words(text.casefold())


def bare_words(text: str) -> list[str]:
    """`words`, without punctuation and symbols."""
    return words(_MARK.sub(" ", text))


def words_and_marks(text: str) -> list[str]:
    """`words`, with each mark of punctuation and each symbol as a word of its own."""
    return words(_MARK.sub(r" \g<0> ", text))


def distinct_2(texts: Iterable[str]) -> float:
    """The share of pairs of neighbouring words that differ. It falls as texts are added, so compare equal numbers."""
    pairs = [pair for text in texts for pair in pairwise(words(text))]
    return len(set(pairs)) / len(pairs) if pairs else 0.0
