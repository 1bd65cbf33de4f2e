"""Texts as TF-IDF vectors of their words and pairs of neighbouring words."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from tunefork.data.wording import words


class WordFeatures:
    """Knows the terms of `texts`, and ignores any other."""

    def __init__(self, texts: Sequence[str]) -> None:
        holding = Counter(term for text in texts for term in _terms(text))
        self.columns = {term: column for column, term in enumerate(holding)}
        self.rarity = {term: 1 + math.log((1 + len(texts)) / (1 + count)) for term, count in holding.items()}

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Sparse [texts, terms], each row of length 1 or empty."""
        places, values = [], []
        for row, text in enumerate(texts):
            found = {term: count * self.rarity[term] for term, count in _terms(text).items() if term in self.columns}
            length = math.hypot(*found.values())
            places += [(row, self.columns[term]) for term in found]
            values += [value / length for value in found.values()]
        indices = torch.tensor(places, dtype=torch.int64).view(-1, 2).t()
        shape = (len(texts), len(self.columns))
        return torch.sparse_coo_tensor(indices, values, shape, dtype=torch.float32, check_invariants=True).coalesce()


def _terms(text: str) -> Counter[str]:
    single = words(re.sub(r"[^\w\s]", r" \g<0> ", text))
    return Counter([*single, *map(" ".join, pairwise(single))])
