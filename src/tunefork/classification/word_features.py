"""Texts as TF-IDF vectors of their words and pairs of neighbouring words."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer

from tunefork.data.wording import words


def word_features(texts: Sequence[str]) -> Callable[[Sequence[str]], Any]:
    """Return a function from texts to a sparse matrix [texts, terms]. It knows only the terms of `texts`."""
    vectorizer = TfidfVectorizer(tokenizer=_words_and_marks, token_pattern=None, lowercase=False, ngram_range=(1, 2))
    return vectorizer.fit(texts).transform


def _words_and_marks(text: str) -> list[str]:
    return words(re.sub(r"[^\w\s]", r" \g<0> ", text))
