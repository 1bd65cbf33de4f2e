"""Text that a tokenizer turns mostly into unknown tokens. A file of it is refused, and a stray row gets no result."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import regex

from tunefork.data.token_ids import BARE_IDS
from tunefork.data.values import well_formed
from tunefork.data.wording import UNSPACED
from tunefork.models.special_tokens import unknown_id
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_MASKED, MULTILINGUAL_CAUSAL = "FacebookAI/xlm-roberta-base", "Qwen/Qwen2.5-0.5B"
MOST_STRAY_SHARE = 0.1  # of the rows. One row is a stray in any file of three or more.
MOST_MEAN_UNKNOWN = 0.25  # of what the other rows say
ENOUGH_TO_REFUSE = 2000  # unreadable rows. Where they are most of those so far, the rest of the file is not read.
JUDGED_CHARACTERS = 2000
MULTILINGUAL_VOCABULARY = 200_000

Job = Literal["encoder", "classifier", "masked", "causal", "extractor"]
Content = str | Sequence[int]  # a text, or its ids

_LETTER, _UNSPACED = regex.compile(r"[\p{L}\p{M}\p{N}]"), re.compile(rf"(?=\w)[{UNSPACED}]")
_LONGEST_WORD = 100  # WordPiece takes a longer one for unknown
_BYTE_LEVEL = "FacebookAI/roberta-base"
_WOULD_DO: dict[Job, str] = {
    "encoder": f"Use a model that knows their language, such as {MULTILINGUAL_ENCODER}.",
    "classifier": f"Use one that knows their language. `tune classifier` makes one from {MULTILINGUAL_ENCODER}.",
    "masked": f"Use a model that knows their language, such as {MULTILINGUAL_MASKED}.",
    "causal": f"Use a model that knows their language, such as {MULTILINGUAL_CAUSAL}.",
    "extractor": f"Make one from documents in their language, with `tune events --model {MULTILINGUAL_ENCODER}`.",
}


class UnknownText:
    """What one model cannot read. A command calls `check` on all its rows before it works on any."""

    def __init__(self, tokenizer: Any, name: str, job: Job) -> None:
        self.tokenizer, self.name, self.job = tokenizer, name, job
        self.id = unknown_id(tokenizer)
        self._spelling = None if self.id is None else str(tokenizer.unk_token)
        self._tried: set[str] = set()
        self._known: set[str] = set()  # characters from which the tokenizer can spell any word

    def check(self, rows: Iterable[Content], place: str, outcome: str = "") -> None:
        """Refuse rows that the model cannot read. Strays are named, with their `outcome`, such as "get no score"."""
        count = unreadable = 0
        unknown, shown, first = 0.0, list[str](), ""
        for row in rows:
            is_unreadable, share = self._judged(row)
            count += bool(row.strip() if isinstance(row, str) else row)
            unreadable, unknown = unreadable + is_unreadable, unknown + share * (not is_unreadable)
            if is_unreadable and len(shown) < 3:
                shown.append(row[:30] if isinstance(row, str) else str(list(row[:8])))
            if unreadable >= ENOUGH_TO_REFUSE and 2 * unreadable > count:
                first = "the first "
                break
        which = f"{unreadable:,} of {first}{count:,} texts are mostly unknown tokens to it, such as {listing(shown)}"
        if unreadable > max(count > 2, MOST_STRAY_SHARE * count):
            raise self._refusal(place, which)
        if unknown > MOST_MEAN_UNKNOWN * (count - unreadable):
            raise self._refusal(place, f"{(unknown + unreadable) / count:.0%} of the text becomes unknown tokens")
        if unreadable and outcome:
            warn(f"{self.name} cannot read all of {place}: {which}. They {outcome}.")

    def is_unreadable(self, row: Content) -> bool:
        """Whether most of the row's tokens are unknown, or the unknown ones stand for half of its letters."""
        return self._judged(row)[0]

    def _judged(self, row: Content) -> tuple[bool, float]:
        """Whether the row is unreadable, and the share of it that is unknown."""
        if not isinstance(row, str):
            share = row.count(self.id) / len(row) if row else 0.0
            return share > 0.5, share
        text = well_formed(row[:JUDGED_CHARACTERS])
        if self._is_plain(text):
            return False, 0.0
        encoded = self.tokenizer(text, **BARE_IDS)
        if not (ids := encoded["input_ids"]):  # a tokenizer without an unknown token drops what it lacks
            return (True, 1.0) if any(map(str.isprintable, "".join(text.split()))) else (False, 0.0)
        if self.id not in ids or not encoded.encodings:
            return self._judged(ids)
        # One unknown token may stand for a whole clause, so tokens alone do not tell.
        spans = zip(ids, encoded.encodings[0].offsets, strict=True)
        unknown = [_weight(text[start:end]) for token, (start, end) in spans if token == self.id]
        lost = sum(max(1, weight) for weight in unknown)  # an emoji counts, though punctuation that is known does not
        share = lost / (lost + max(0, _weight(text) - sum(unknown)))
        return share >= 0.5 or 2 * len(unknown) > len(ids), share

    def _is_plain(self, text: str) -> bool:
        """Whether the text can have no unknown token. That spares most texts from being tokenized twice."""
        if not self._known.issuperset(text):
            if new := sorted(set(text) - self._tried):
                found = self.tokenizer([*new, *(9 * character for character in new)], **BARE_IDS)["input_ids"]
                for character, alone, repeated in zip(new, found, found[len(new) :], strict=False):
                    if (alone or character.isspace()) and self.id not in alone + repeated:
                        self._known.add(character)
                self._tried.update(new)
            if not self._known.issuperset(text):
                return False
        if self._spelling is None:
            return True
        has_long_word = len(text) > _LONGEST_WORD and max(map(len, text.split()), default=0) > _LONGEST_WORD
        return self._spelling not in text and not has_long_word

    def _refusal(self, place: str, finding: str) -> TuneforkError:
        advice = _WOULD_DO[self.job]
        if len(self.tokenizer) > MULTILINGUAL_VOCABULARY and self.job != "causal":
            advice = f"Check the file's encoding, or start from a model that reads any bytes, such as {_BYTE_LEVEL}."
        cause = "Texts that differ only in what its tokenizer lacks look the same to it."
        return TuneforkError(f"{self.name} cannot read {place}: {finding}", cause, advice)


def _weight(text: str) -> int:
    """Its letters and digits. A character of an unspaced script says as much as three letters."""
    return len(_LETTER.findall(text)) + 2 * len(_UNSPACED.findall(text))
