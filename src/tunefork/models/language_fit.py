"""Whether a tokenizer was made for the language of some texts, which decides the default models."""

import re
from collections.abc import Sequence
from typing import Any

from tunefork.data.examples import evenly_spaced
from tunefork.data.wording import UNSPACED
from tunefork.models.loading import load_config, load_tokenizer
from tunefork.models.unknown_text import MULTILINGUAL_ENCODER, UnknownText
from tunefork.runtime.errors import TuneforkError

CHECKED_TEXTS, CHECKED_CHARACTERS = 256, 500
MOST_UNKNOWN_SHARE = 0.1
MOST_TOKENS_A_CHARACTER = 1.35  # of Chinese or Japanese: a vocabulary without them spells each in two or three bytes
LEAST_LETTERS_A_TOKEN = 3.4  # in longer words: 3.9 or more in a tokenizer's own language, 3.2 or less in a foreign one
LEAST_DENSE_LETTERS_A_TOKEN = 1.5  # Hebrew, Arabic, Indic scripts, Korean: 1.7 or more where known, else about 1
LEAST_EVIDENCE = 100  # characters
COUNTED_TEXTS, MOST_UNREADABLE_SHARE = 2000, 0.02

_UNSPACED_RUN = re.compile(rf"(?:(?=\w)[{UNSPACED}])+")
_LONGER_WORD = re.compile(rf"(?:[^\W\d_{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff]){{4,20}}")  # Indic vowels are marks
_DENSE_LETTER = re.compile("[\u0590-\u0dff\uac00-\ud7af]")


def needs_multilingual(english: str, texts: Sequence[str]) -> bool:
    """Whether the multilingual encoder is a better default for the texts than the encoder named `english`."""
    tokenizer = tokenizer_of(english)
    unknown, some = UnknownText(tokenizer, english, "encoder"), evenly_spaced(texts, COUNTED_TEXTS)
    try:
        unknown.check(texts, "the rows")
    except TuneforkError:
        return True
    if sum(map(unknown.is_unreadable, some)) > max(1, MOST_UNREADABLE_SHARE * len(some)):
        return True
    # What suits neither is jargon.
    return bool(language_misfit(tokenizer, texts)) and not language_misfit(tokenizer_of(MULTILINGUAL_ENCODER), texts)


def tokenizer_of(name: str) -> Any:
    return load_tokenizer(name, load_config(name))


def language_misfit(tokenizer: Any, texts: Sequence[str]) -> str | None:
    """How the tokenizer fails the texts, as a clause, or None if it suits them."""
    sample = " ".join(text[:CHECKED_CHARACTERS] for text in texts[:: -(-len(texts) // CHECKED_TEXTS) or 1])
    unspaced, spaced = _UNSPACED_RUN.findall(sample), _LONGER_WORD.findall(sample)
    is_unspaced = 3 * sum(map(len, unspaced)) > sum(map(len, spaced))  # a character says as much as three letters
    pieces = unspaced if is_unspaced else [f" {word.lower()}" for word in spaced]
    characters = sum(len(piece.strip()) for piece in pieces)
    if characters < LEAST_EVIDENCE:
        return None
    ids = [token for row in tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"] for token in row]
    if not ids:
        return "it drops their words"
    if (unknown := ids.count(tokenizer.unk_token_id) / len(ids)) > MOST_UNKNOWN_SHARE:
        return f"{unknown:.0%} of their tokens are unknown to it"
    if is_unspaced and len(ids) / characters > MOST_TOKENS_A_CHARACTER:
        return f"it spells them in bytes, {len(ids) / characters:.1f} tokens a character"
    is_dense = 2 * len(_DENSE_LETTER.findall("".join(pieces))) > characters
    least = LEAST_DENSE_LETTERS_A_TOKEN if is_dense else LEAST_LETTERS_A_TOKEN
    if not is_unspaced and characters / len(ids) < least:
        return f"it breaks their words into pieces of {characters / len(ids):.1f} letters"
    return None
