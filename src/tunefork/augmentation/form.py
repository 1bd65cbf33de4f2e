"""Faults that a text shows by its form alone. What the real rows do too is no fault."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from tunefork.data.wording import UNSPACED, bare_words

LEAST_LETTERS = 4  # of a word that counts when it comes twice; most shorter ones are grammar
USUAL_REPEATS, LEAST_REPEATS = 0.95, 0.04  # a quantile of the real rows' repeats a word, and the least that is allowed
SHORTEST_SHARE = 0.75  # of the shortest real row
_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f\ufffd]")  # a control code, or part of a character
_MARKUP, _OPEN_ENDS = set("<>[]{}|*#_`\\=~^"), set(",:;(-，、：；（")
_CODE = re.compile(r"[^\W\d]\d|\w[_./]\w|[a-z][A-Z]")
_CHARACTER = re.compile(f"[{UNSPACED}]")


class Form:
    """The habits of the real `texts`. `names` are those of the labels, as the data spells them."""

    def __init__(self, texts: Sequence[str], names: Iterable[str]) -> None:
        everything = "\n".join(texts).casefold()
        self.markup = _MARKUP - set(everything)
        self.open_ends = _OPEN_ENDS - {text.rstrip()[-1] for text in texts}
        self.scripts = _scripts(everything)
        self.codes = [name.casefold() for name in names if _CODE.search(name) and name.casefold() not in everything]
        self.least_words = SHORTEST_SHARE * min(len(bare_words(text)) for text in texts)
        self.most_repeats = max(LEAST_REPEATS, float(np.quantile([repeats(text) for text in texts], USUAL_REPEATS)))

    def fault(self, text: str) -> str | None:
        if _NO_CHARACTER.search(text) or not any(map(str.isalnum, text)):
            return "no_text"
        if text[-1] in self.open_ends or len(bare_words(text)) < self.least_words:
            return "unfinished"
        if any(code in text.casefold() for code in self.codes):
            return "label_code"
        scripts = _scripts(text)  # a name in Latin letters may turn up in any language
        if not self.markup.isdisjoint(text) or scripts - self.scripts - (
            {"LATIN"} if scripts & self.scripts else set()
        ):
            return "foreign"
        return "stutter" if repeats(text) > self.most_repeats else None


def repeats(text: str) -> float:
    """Repeats a word: of longer words, of a word straight after itself, and of two characters in unspaced scripts."""
    found = bare_words(text)
    units = [word for word in found if len(word) >= LEAST_LETTERS]
    units += [first + second for first, second in pairwise(found) if _CHARACTER.match(first)]
    doubled = sum(first == second and not _CHARACTER.match(first) for first, second in pairwise(found))
    return (len(units) - len(set(units)) + doubled) / max(1, len(found))


def _scripts(text: str) -> set[str]:
    """`LATIN`, `CJK` and the like."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in set(text) if letter.isalpha()}
