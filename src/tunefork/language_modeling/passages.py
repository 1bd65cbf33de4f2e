"""From a text or a row of ids to what is scored, checked before the model sees it."""

import hashlib
import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple

from tunefork.data.token_ids import IdRow, between_padding
from tunefork.data.values import well_formed
from tunefork.models.limits import Limits
from tunefork.models.special_tokens import Frame, decode, encode, special_ids
from tunefork.models.tokenizing import LONGEST_LIST, Span, TextIds, token_ids, token_spans, token_words
from tunefork.runtime.errors import TuneforkError

_LONGEST_CHARACTER = 4  # in tokens of one byte each


class Part(NamedTuple):
    """A text of the user's that is scored."""

    text: str
    offsets: Iterable[tuple[int, Span | None]]  # each token's position and characters; a template's have none
    turn: int | None = None  # from 1, in a conversation


class Focus(NamedTuple):
    """What is known of a row that is scored only in part: a text after its prefix, or a conversation's answers."""

    contents: tuple[str, ...]  # each of which the model must be able to read
    size: int  # the UTF-8 bytes that the scored tokens stand for
    parts: Sequence[Part] = ()  # if the words are wanted
    stretches: Sequence[range] = ()  # of positions that see nothing of each other, each after its own first token
    straddles: bool = False  # the first scored token begins in the prefix
    shortened: bool = False  # some answer is given less than the whole conversation before it


@dataclass(frozen=True)
class Passage:
    """A row's own tokens. Its start and end tokens are kept apart, since each window needs them anew."""

    ids: TextIds
    frame: Frame
    scorable: Sequence[int]  # positions in `ids`
    types: list[int] | None = None  # of the frame's tokens too
    text: str | None = None
    has_spans: bool = False  # the tokenizer can tell which characters of `text` each of `ids` stands for
    spelled: tuple[int, ...] = ()  # special tokens that the text spells out
    focus: Focus | None = None

    @property
    def contents(self) -> Sequence[str | TextIds]:
        """What the model must be able to read."""
        if self.focus is not None:
            return self.focus.contents
        return (self.ids if self.text is None else self.text,)

    @property
    def key(self) -> int:
        """A number that depends on the tokens alone, and so not on the row's place in a file or a batch."""
        summary = hashlib.blake2b(digest_size=8)
        for start in range(0, len(self.ids), LONGEST_LIST):
            some = self.ids[start : start + LONGEST_LIST]
            summary.update(struct.pack(f"<{len(some)}q", *some))
        return int.from_bytes(summary.digest(), "little")


class Passages:
    """Makes the passages of one model. A row of ids that is too long for it is an error, unless `any_length`."""

    def __init__(self, limits: Limits, *, causal: bool, protect: Sequence[str] = (), any_length: bool = False) -> None:
        self.limits, self.tokenizer, self.causal, self.any_length = limits, limits.tokenizer, causal, any_length
        self.protected = {number for token in protect for number in _ids_of(self.tokenizer, token)}
        self.special = special_ids(self.tokenizer) - self.protected
        self.unscored = self.special | self.protected
        self.frame = Frame.of(self.tokenizer)
        self.adds_start = bool(self.frame.opening)
        if causal:
            self.frame = Frame(self.frame.opening[:1] or (_start_token(self.tokenizer),), self.frame.closing)
        self._framing = {*self.frame.opening, *self.frame.closing}
        limits.check_ids(self.frame.opening + self.frame.closing, "the tokenizer's start and end tokens")

    def from_texts(self, texts: Sequence[str], places: Sequence[str]) -> list[Passage]:
        texts = list(map(to_tokenize, texts))
        return list(map(self.from_tokenized, texts, token_ids(self.tokenizer, texts), places))

    def from_tokenized(self, text: str, ids: TextIds, place: str) -> Passage:
        """The passage loses the start and end tokens that its text spells out."""
        self.limits.check_ids(ids, place)
        spelled = () if self.special.isdisjoint(ids) else tuple(token for token in ids if token in self.special)
        has_spans = self.tokenizer.is_fast
        if not self._framing.isdisjoint(ids) and (spelled_out := self._frame_in(ids)):
            ids, text, has_spans = self._without(spelled_out, ids), self._unframed(text), False
        return Passage(ids, self.frame, self._scorable(ids), None, text, has_spans, spelled)

    def from_ids(self, row: IdRow, place: str) -> Passage:
        self.limits.check_ids(row.ids, place)
        real = slice(None) if row.had_mask else between_padding(row.ids, self.tokenizer.pad_token_id)
        ids, types = row.ids[real], row.types and row.types[real]
        if not self.any_length:
            self.limits.check_length(len(ids), place)
        self.limits.check_types(types or (), place)
        frame = self._frame_in(ids)
        own = self._without(frame, ids)
        typed = types and any(types) and self.limits.types is not None and not self.causal
        return Passage(own, self.frame if self.causal else frame, self._scorable(own), types if typed else None)

    def doubt(self, passage: Passage) -> str | None:
        """What is odd about a row of ids, in words that follow "3 of 10 rows"."""
        if self.tokenizer.mask_token_id in passage.ids:
            return "already hold the mask token, which is not scored and hides context. Give the ids before masking."
        if passage.ids[-3:] == [0, 0, 0]:
            return (
                f"end in a run of id 0, which here is {self.tokenizer.convert_ids_to_tokens(0)!r} and not padding. "
                "If it is meant as padding, add an attention_mask column."
            )
        if passage.ids and passage.frame != self.frame:
            frame = " ".join(self.tokenizer.convert_ids_to_tokens([*self.frame.opening, *self.frame.closing]))
            return (
                f"lack the tokenizer's start or end token ({frame}). They are scored as they are, which is right "
                "only if the model was trained on such rows."
            )
        return None

    def pieces(self, passage: Passage, most: int | None = None) -> list[str]:
        if passage.text is not None and passage.has_spans:
            return _pieces_of_text(passage.text, islice(token_spans(self.tokenizer, passage.text), most))
        return _pieces_of_ids(self.tokenizer, passage.ids[:most])

    def words(self, passage: Passage) -> Sequence[int]:
        if passage.text and passage.has_spans and self.tokenizer.backend_tokenizer.pre_tokenizer is not None:
            return token_words(self.tokenizer, passage.text)
        return _words_of_pieces(self.tokenizer, self.pieces(passage))

    def size(self, passage: Passage) -> int | None:
        """The UTF-8 bytes that the scorable tokens stand for, where the text is known."""
        if passage.focus is not None:
            return passage.focus.size
        if passage.text is None:
            return None
        if len(passage.scorable) == len(passage.ids):
            return len(passage.text.encode())
        return self.scored_bytes(passage.text, passage.ids)

    def scored_bytes(self, text: str, ids: Sequence[int]) -> int:
        """The UTF-8 bytes of a text, less those of the special and protected tokens among its ids."""
        unscored = (decode(self.tokenizer, [token]) for token in ids if token in self.unscored)
        return max(0, len(text.encode()) - len("".join(unscored).encode()))

    def _scorable(self, ids: Sequence[int]) -> Sequence[int]:
        if self.unscored.isdisjoint(ids):
            return range(len(ids))
        return array("i", (position for position, token in enumerate(ids) if token not in self.unscored))

    def _frame_in(self, ids: Sequence[int]) -> Frame:
        opening, closing = self.frame.opening, self.frame.closing
        opening = opening if tuple(ids[: len(opening)]) == opening else ()
        return Frame(opening, closing if tuple(ids[max(len(opening), len(ids) - len(closing)) :]) == closing else ())

    @staticmethod
    def _without(frame: Frame, ids: TextIds) -> TextIds:
        return ids[len(frame.opening) : len(ids) - len(frame.closing)]

    def _unframed(self, text: str) -> str:
        opening, closing = (decode(self.tokenizer, part) for part in (self.frame.opening, self.frame.closing))
        return text.removeprefix(opening).removesuffix(closing)


def to_tokenize(text: str) -> str:
    """The text as a tokenizer accepts it, and nothing for white space alone. A plain one is not copied."""
    return "" if text.isspace() else text if text.isascii() else well_formed(text)


def _start_token(tokenizer: Any) -> int:
    for token in (tokenizer.bos_token_id, tokenizer.cls_token_id, tokenizer.eos_token_id):
        if token is not None:
            return token
    raise TuneforkError(
        "the tokenizer has no start or end-of-text token",
        "The first token of a text is scored given that token.",
        "Set bos_token or eos_token on the tokenizer, and save it again.",
    )


def _ids_of(tokenizer: Any, token: str) -> set[int]:
    """The token itself, and its form after a space."""
    forms = [encode(tokenizer, token), encode(tokenizer, f" {token}"), [tokenizer.convert_tokens_to_ids(token)]]
    known = {ids[0] for ids in forms if len(ids) == 1 and token.strip()} - {None, tokenizer.unk_token_id}
    if token == tokenizer.unk_token:
        return {tokenizer.unk_token_id}
    if not known:
        raise TuneforkError(
            f"the protected token {token!r} is not a token of the tokenizer (--protect)",
            f"The tokenizer turns it into {tokenizer.convert_ids_to_tokens(forms[0])}, so nothing would be protected.",
            "Check its spelling, or name the tokenizer that has it with --tokenizer.",
        )
    return known


def _pieces_of_text(text: str, offsets: Iterable[Span]) -> list[str]:
    """Each token's characters, with the spaces before them. A character of several tokens goes to the last."""
    pieces, done = [], 0
    for (_, end), (next_start, _) in pairwise([*offsets, (len(text), len(text))]):
        end = min(end, next_start)
        pieces.append(text[done:end])
        done = max(done, end)
    return pieces


def _pieces_of_ids(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """What each token adds to the decoded text. A character of several tokens goes to the last."""
    pieces, context, pending = [], 0, 0
    for end in range(1, len(ids) + 1):
        before, after = decode(tokenizer, ids[context:pending]), decode(tokenizer, ids[context:end])
        if after.endswith("\ufffd") and end - pending < _LONGEST_CHARACTER and end < len(ids):
            pieces.append("")
        else:
            pieces.append(after[len(before) :])
            context, pending = pending, end
    return pieces


def _words_of_pieces(tokenizer: Any, pieces: Sequence[str]) -> list[int]:
    """A number for each token that is the same within a word, as the tokenizer itself splits words."""
    text = "".join(pieces)
    splitter = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    # By their ends, so that a token that is only a space belongs to the word after it.
    if splitter is None:
        ends = [word.end() for word in re.finditer(r"\S+", text)]
    else:
        ends = [end for _, (_, end) in splitter.pre_tokenize_str(text)]
    words, done = [], 0
    for piece in pieces:
        done += len(piece)
        words.append(bisect_right(ends, done - 1 if piece else done))
    return words
