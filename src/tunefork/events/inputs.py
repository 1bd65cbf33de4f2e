"""Sentences as the tensors that the policies read."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunefork.events.actions import Trigger
from tunefork.events.schema import Schema
from tunefork.events.sentences import MOST_WORDS, Sentence
from tunefork.models.loading import Loaded
from tunefork.models.packing import Packed, as_index, pack
from tunefork.models.special_tokens import Frame, encode

MOST_PIECES = 6  # of one word
OUTSIDE = 0  # the mark of a word in no entity; the others are 1 + 2 * type for its first word, and one more after it
DISTANCES = np.array([1, 2, 3, 4, 5, 6, 8, 11, 15, 21, 30, 45])  # where each step of distance begins
MOST_BETWEEN = 5


class Words(NamedTuple):
    """A batch of sentences, their words end to end."""

    features: Tensor  # [words, 4]: places in the lexicon
    marks: Tensor  # [words]: the entities
    shown: Tensor  # [words]: 1 + `marks`, or 0 in a sentence whose entities are hidden from the encoder
    lengths: list[int]  # [sentences]
    pieces: Packed | None  # the tokens of a pretrained encoder
    owners: Tensor | None  # [pieces]: the word of each


class Pairs(NamedTuple):
    """Each trigger of a batch with each word of its sentence, end to end."""

    heads: Tensor  # [triggers]: a place in the batch's words
    types: Tensor  # [triggers]
    lengths: list[int]  # [triggers]
    triggers: Tensor  # [pairs]
    words: Tensor  # [pairs]
    distances: Tensor  # [pairs]: in steps, signed, and shifted to start at 0
    between: Tensor  # [pairs]: how many entities begin on the way, likewise
    own: Tensor  # [pairs]: the pair of the trigger with its own word


@dataclass(frozen=True)
class Prepared:
    """One sentence."""

    features: np.ndarray  # [words, 4]
    marks: np.ndarray  # [words]
    pieces: list[Sequence[int]]  # [words], or none without a pretrained encoder
    hidden: bool = False


@functools.lru_cache(maxsize=2**16)
def _features(word: str) -> tuple[str, str, str, str]:
    shape = "".join("A" if letter.isupper() else "0" if letter.isdigit() else "a" for letter in word)
    lower = word.lower()
    return f"w {lower}", f"p {lower[:5]}", f"s {lower[-3:]}", "c " + re.sub(r"(.)\1+", r"\1\1", shape)


def learn_lexicon(sentences: Iterable[Sentence]) -> list[str]:
    """The words, beginnings, endings and casings that occur more than once."""
    seen = Counter(feature for sentence in sentences for word in sentence.words for feature in _features(word))
    return ["unknown", *sorted(feature for feature, count in seen.items() if count > 1)]


def most_words(encoder: Loaded | None) -> int:
    """In one sentence. Each word needs a token."""
    return MOST_WORDS if encoder is None else max(1, min(MOST_WORDS, encoder.limits.length - 4))


class Inputs:
    def __init__(self, schema: Schema, lexicon: Sequence[str], encoder: Loaded | None, device: torch.device) -> None:
        self.schema, self.encoder, self.device = schema, encoder, device
        self.lexicon = {feature: number for number, feature in enumerate(lexicon)}
        self.first_marks = {kind: 1 + 2 * number for number, kind in enumerate(schema.entity_types)}
        self.blank: list[int] = []  # the token that stands for a masked word
        if encoder is not None:
            tokenizer = encoder.tokenizer
            self.frame = Frame.of(tokenizer)
            self.blank = [next((n for n in (tokenizer.mask_token_id, tokenizer.unk_token_id) if n is not None), 0)]
            self.tokens = functools.lru_cache(2**16)(lambda word: encode(tokenizer, word)[:MOST_PIECES] or self.blank)

    def prepare(self, sentence: Sentence) -> Prepared:
        words = sentence.words
        features = np.array([[self.lexicon.get(feature, 0) for feature in _features(word)] for word in words])
        marks = np.zeros(len(words), dtype=np.int64)
        for span in sentence.entities:  # of those that overlap, the first and longest
            cover = sentence.cover(span)
            if span.type in self.first_marks and marks[cover.start] == OUTSIDE:
                marks[cover.start : cover.stop] = self.first_marks[span.type] + 1
                marks[cover.start] -= 1
        return Prepared(features, marks, [] if self.encoder is None else self._pieces(sentence, self.encoder))

    def _pieces(self, sentence: Sentence, encoder: Loaded) -> list[Sequence[int]]:
        places = zip(sentence.words[1:-1], sentence.starts[1:], sentence.ends, strict=False)
        inner = [self.tokens(" " * (start > before) + word) for word, start, before in places]
        most, room = MOST_PIECES, encoder.limits.length - 4
        while most > 1 and sum(min(most, len(pieces)) for pieces in inner) > room:
            most -= 1
        ends = [list(tokens[:2]) or self.blank for tokens in (self.frame.opening, self.frame.closing)]
        pieces: list[Sequence[int]] = [ends[0], *(tokens[:most] for tokens in inner), ends[1]]
        encoder.limits.check_ids([token for tokens in pieces for token in tokens], "a sentence")
        return pieces

    def words(self, rows: Sequence[Prepared]) -> Words:
        pieces = owners = None
        if self.encoder is not None:
            pieces = pack([[token for tokens in row.pieces for token in tokens] for row in rows], self.device)
            counts = [len(tokens) for row in rows for tokens in row.pieces]
            owners = as_index(np.repeat(np.arange(len(counts)), counts), self.device)
        return Words(
            as_index(np.concatenate([row.features for row in rows]), self.device),
            as_index(np.concatenate([row.marks for row in rows]), self.device),
            as_index(np.concatenate([(row.marks + 1) * (not row.hidden) for row in rows]), self.device),
            [len(row.marks) for row in rows],
            pieces,
            owners,
        )

    def pairs(self, rows: Sequence[Prepared], triggers: Sequence[Sequence[Trigger]]) -> Pairs | None:
        """`triggers` holds those of each row."""
        flat = [(row, trigger) for row, found in enumerate(triggers) for trigger in found]
        if not flat:
            return None
        sizes = np.array([len(row.marks) for row in rows])
        row_of = np.array([row for row, _ in flat])
        lengths, starts = sizes[row_of], (sizes.cumsum() - sizes)[row_of]
        heads = starts + [trigger.word for _, trigger in flat]
        owner = np.repeat(np.arange(len(flat)), lengths)
        words = np.arange(len(owner)) - (lengths.cumsum() - lengths - starts)[owner]
        offsets = words - heads[owner]
        steps = np.sign(offsets) * np.searchsorted(DISTANCES, np.abs(offsets), side="right") + len(DISTANCES)
        begun = (np.concatenate([row.marks for row in rows]) % 2).cumsum()
        between = (begun[words] - begun[heads][owner]).clip(-MOST_BETWEEN, MOST_BETWEEN) + MOST_BETWEEN
        types = [self.schema.event_types.index(trigger.type) for _, trigger in flat]
        index = functools.partial(as_index, device=self.device)
        by_pair = map(index, (owner, words, steps, between, np.arange(len(owner)) - offsets))
        return Pairs(index(heads), index(types), lengths.tolist(), *by_pair)
