"""Texts with masks in them: their tokens, the tokens of a word in each place, and the text once filled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tunefork.data.values import well_formed
from tunefork.models.loading import Loaded
from tunefork.models.packing import Ids
from tunefork.models.special_tokens import Frame, PairLayout, decode, encode
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime.errors import TuneforkError

USUAL_MASKS = ("<mask>", "[MASK]")
_CONTEXT_CHARACTERS = 20  # enough for a tokenizer to see what a word follows


@dataclass(frozen=True)
class Blanked:
    """A text and its description, if any, as one input with one mask token for each blank."""

    ids: tuple[int, ...]
    types: tuple[int, ...] | None
    segments: list[str]  # of the text alone, around its blanks
    choices: list[dict[tuple[int, ...], str]]  # for each blank, the candidates by their tokens there
    truncated: bool
    context: str  # all the text around the blanks


class Blanks:
    def __init__(self, loaded: Loaded, candidates: Sequence[str], layout: str) -> None:
        self.loaded, self.tokenizer, self.layout = loaded, loaded.tokenizer, layout
        self.candidates = candidates
        self.mask: int = self.tokenizer.mask_token_id
        self.pattern = re.compile("|".join(map(re.escape, {self.tokenizer.mask_token, *USUAL_MASKS})))
        self.unknown = UnknownText(self.tokenizer, loaded.name, "masked")
        self._frame = Frame.of(self.tokenizer)

    def read(self, text: str, description: str, place: str) -> Blanked:
        parts = [self.pattern.split(part) for part in ([description, text] if description.strip() else [text])]
        before = [segment for part in parts for segment in part[:-1]]
        if not before:
            raise TuneforkError(
                f"there is no mask in {text[:60]!r} ({place})", "Write <mask> or [MASK] for each blank."
            )
        choices = [self._choices(segment) for segment in before]
        encoded = [self._with_masks(part) for part in parts]
        growth = sum(max(map(len, choice), default=1) - 1 for choice in choices)
        ids, types, kept = self._fitted(encoded, growth)
        self.loaded.limits.check_ids([*ids, *(n for choice in choices for tokens in choice for n in tokens)], place)
        if ids.count(self.mask) != len(before):
            raise TuneforkError(
                f"the masks, with room for their candidates, do not fit in one input ({place})",
                f"The model holds {self.loaded.limits.length:,} tokens.",
                "Split the text, so that the masks of each part are closer together.",
            )
        truncated = kept < sum(map(len, encoded))
        context = " ".join(segment for part in parts for segment in part)
        return Blanked(tuple(ids), tuple(types) if types else None, parts[-1], choices, truncated, context)

    def word(self, token: int) -> str:
        """A token as it reads inside a text, with the space before it if it starts a word."""
        anchor = encode(self.tokenizer, "a")
        return decode(self.tokenizer, [*anchor, token])[len(decode(self.tokenizer, anchor)) :]

    def filled(self, blanked: Blanked, words: Sequence[str]) -> str:
        """The text with candidates as they were given, or with the model's own tokens as they are spaced."""
        text, *rest = blanked.segments
        for word, after in zip(words[len(words) - len(rest) :], rest, strict=True):
            text = (text + word if self.candidates else self._appended(text, word)) + after
        return text

    def _with_masks(self, segments: Sequence[str]) -> list[int]:
        """A mask takes the one space before it, as a word's token does. Tokenizers give it none, or a whole indent."""
        *firsts, last = map(well_formed, segments)
        ids = [token for text in firsts for token in (*encode(self.tokenizer, text.removesuffix(" ")), self.mask)]
        return ids + encode(self.tokenizer, last)

    def _appended(self, text: str, word: str) -> str:
        if not word.startswith(" "):
            return text.removesuffix(" ") + word
        if not text or text[-1].isspace():
            return text + word[1:]
        # WordPiece puts a space before every word, Chinese characters and punctuation included.
        spaced_anyway = encode(self.tokenizer, "a,") == encode(self.tokenizer, "a ,")
        is_needed = re.fullmatch(r"[^\W\u0e00-\uffff]{2}", text[-1] + word[1:2])
        return text + (word[1:] if spaced_anyway and not is_needed else word)

    def _choices(self, before: str) -> dict[tuple[int, ...], str]:
        """A candidate's own leading space counts only where the text has none."""
        words = [word.lstrip(" ") if before.endswith(" ") else word for word in self.candidates]
        return {self._tokens(word, before): word for word in words}

    def _tokens(self, word: str, before: str) -> tuple[int, ...]:
        """The tokens that `word` has after the text `before`, whose own tokens it may not change."""
        ending = " " * before.endswith(" ") + word.rstrip(" ")
        # Where the word would merge with the text, a bracket stands in for it, and failing that nothing does.
        for context in (before.removesuffix(" ")[-_CONTEXT_CHARACTERS:], "(" if before else "", ""):
            known, both = encode(self.tokenizer, context), encode(self.tokenizer, context + ending)
            if both[: len(known)] == known and len(both) > len(known):
                break
        tokens = tuple(both[len(known) :])
        if not word.strip() or not tokens or {self.tokenizer.unk_token_id, self.mask} & {*tokens}:
            raise TuneforkError(
                f"the candidate {word!r} cannot be scored (--candidates)",
                f"The tokenizer turns it into {self.tokenizer.convert_ids_to_tokens(list(tokens))}.",
                "Leave it out, or use a model whose tokenizer can spell it.",
            )
        return tokens

    def _fitted(self, encoded: list[list[int]], growth: int) -> tuple[list[int], list[int] | None, int]:
        """The input, its token types, and how many of the texts' tokens it kept. `growth` tokens are left free."""
        if len(encoded) == 1:
            kept = self._around_masks(encoded[0], self.loaded.limits.length - len(self._frame) - growth)
            return [*self._frame.opening, *kept, *self._frame.closing], None, len(kept)
        lengths = self._pair.share(len(encoded[0]), len(encoded[1]), spare=growth)
        return *self._pair.join(*map(self._around_masks, encoded, lengths)), sum(lengths)

    @cached_property
    def _pair(self) -> PairLayout:
        return PairLayout.of(self.loaded.limits, self.layout, self.loaded.name)

    def _around_masks(self, ids: Ids, most: int) -> Ids:
        masks = [position for position, token in enumerate(ids) if token == self.mask] or [0]
        start = max(0, min((masks[0] + masks[-1] + 1 - most) // 2, len(ids) - most))
        return ids[start : start + max(0, most)]
