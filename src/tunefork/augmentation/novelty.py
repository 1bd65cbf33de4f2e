"""How alike two texts are: copies, near copies, and the gap between their lengths."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from tunefork.data.examples import Text
from tunefork.data.wording import bare_words, words

NEAR = 0.7

Pair = tuple[str, str]


def word_pairs(text: str) -> frozenset[Pair]:
    """Neighbouring words, with the two ends of the text as words, whatever the letter case and punctuation."""
    return frozenset(pairwise(["", *bare_words(text), ""]))


def _own_pairs(text: Text) -> frozenset[Pair]:
    """Two second texts are alike only if they have the same first text, and in what they do not share with it."""
    if isinstance(text, str):
        return word_pairs(text)
    first, second = text
    return frozenset((first, " ".join(pair)) for pair in word_pairs(second) - word_pairs(first))


def is_near(first: frozenset[Pair], second: frozenset[Pair]) -> bool:
    """Whether 70 % of the shorter text's pairs are in the longer. That also catches a text with its end cut off."""
    return len(first & second) >= _needed(min(len(first), len(second)))


def length_gap(text: str, source: str) -> float:
    """The relative difference in words: 0 for as many, and towards 1 for far more or far fewer."""
    shorter, longer = sorted([len(words(text)), len(words(source))])
    return 1 - shorter / max(1, longer)


class KnownTexts:
    """Finds near copies without comparing a text to every other.

    A text that shares 70 % of its pairs with another shares two of any 30 % plus two of them, so it is enough to look
    up the rarest, and to compare the texts that turn up twice. That is done both ways, since either may be the shorter.
    """

    def __init__(self, texts: Iterable[Text] = ()) -> None:
        self._texts: list[frozenset[Pair]] = []
        self._holding: dict[Pair, list[int]] = defaultdict(list)
        self._marked_by: dict[Pair, dict[int, list[int]]] = defaultdict(dict)  # and by the number of the text's pairs
        for text in texts:
            self.add(text)

    def add(self, text: Text) -> None:
        pairs = _own_pairs(text)
        for pair in self._rarest(pairs):
            self._marked_by[pair].setdefault(len(pairs), []).append(len(self._texts))
        for pair in pairs:
            self._holding[pair].append(len(self._texts))
        self._texts.append(pairs)

    def has_near_copy_of(self, text: Text) -> bool:
        if not (pairs := _own_pairs(text)):  # it repeats its first text
            return True
        holding = [self._holding[pair] for pair in self._rarest(pairs) if pair in self._holding]
        by_size = (self._marked_by[pair].items() for pair in pairs if pair in self._marked_by)
        marked = [numbers for size, numbers in chain.from_iterable(by_size) if size < len(pairs)]
        latest = (numbers[-1] for numbers in holding[:1])  # where most texts are alike, this one ends the search
        suspects = chain(latest, _met_twice(holding), _met_twice(marked))
        return any(is_near(pairs, self._texts[number]) for number in suspects)

    def _rarest(self, pairs: frozenset[Pair]) -> list[Pair]:
        ordered = sorted(pairs, key=lambda pair: len(self._holding.get(pair, ())))
        return ordered[: len(pairs) - _needed(len(pairs)) + 2]


def _met_twice(lists: Sequence[Sequence[int]]) -> Iterator[int]:
    seen: set[int] = set()
    for numbers in lists:
        yield from seen.intersection(numbers)
        seen.update(numbers)


def _needed(pairs: int) -> int:
    return math.ceil(NEAR * pairs - 1e-9)
