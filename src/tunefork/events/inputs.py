"""Sentences as the tensors that the policies read.

The policies act on words, but their recurrent layers read units: a whole entity is one unit, and so is any other
word. "IL-2 receptor expression" and "p53 expression" then look alike.
"""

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
from tunefork.events.documents import Sentence
from tunefork.events.pretrained import Pieces, Splitter
from tunefork.events.schema import Schema
from tunefork.models.loading import Loaded
from tunefork.models.packing import as_index

OUTSIDE = 0  # the mark of a word in no entity; the others are 1 + 2 * type for its first word, and one more after it
DISTANCES = np.array([1, 2, 3, 4, 5, 6, 8, 11, 15, 21, 30, 45])  # where each step of distance begins
MOST_BETWEEN = 5


class Words(NamedTuple):
    """A batch of sentences, their words end to end."""

    features: Tensor  # [words, 4]: places in the lexicon
    marks: Tensor  # [words]: the entities
    units: Tensor  # [words]: the unit of each
    kinds: Tensor  # [units]: 1 + an entity's type, or 0
    lengths: list[int]  # [sentences], in words
    unit_lengths: list[int]  # [sentences]
    pieces: list[Pieces]  # [sentences]


class Pairs(NamedTuple):
    """Each trigger of a batch with each unit of its sentence (a pair), and with each word (a step), end to end."""

    places: list[tuple[int, int]]  # [triggers]: the sentence, and the word in it
    heads: Tensor  # [triggers]: a place in the batch's words
    types: Tensor  # [triggers]
    unit_lengths: list[int]  # [triggers]
    triggers: Tensor  # [pairs]
    units: Tensor  # [pairs]
    distances: Tensor  # [pairs]: signed, coarser as they grow, and shifted to start at 0
    between: Tensor  # [pairs]: how many entities lie on the way, likewise
    own: Tensor  # [pairs]: the pair of the trigger with its own unit
    step_words: Tensor  # [steps]
    step_pairs: Tensor  # [steps]
    step_places: Tensor  # [steps]: twice 0, 1 or 2 (outside, first or later in an entity), plus 1 at the trigger


@dataclass(frozen=True)
class Prepared:
    """One sentence."""

    features: np.ndarray  # [words, 4]
    marks: np.ndarray  # [words]
    pieces: Pieces  # none without a pretrained encoder


@functools.lru_cache(maxsize=2**16)
def _features(word: str) -> tuple[str, str, str, str]:
    shape = "".join("A" if letter.isupper() else "0" if letter.isdigit() else "a" for letter in word)
    lower = word.lower()
    return f"w {lower}", f"p {lower[:5]}", f"s {lower[-3:]}", "c " + re.sub(r"(.)\1+", r"\1\1", shape)


def learn_lexicon(sentences: Iterable[Sentence]) -> list[str]:
    """The words, beginnings, endings and casings that occur more than once."""
    seen = Counter(feature for sentence in sentences for word in sentence.words for feature in _features(word))
    return ["unknown", *sorted(feature for feature, count in seen.items() if count > 1)]


class Inputs:
    def __init__(self, schema: Schema, lexicon: Sequence[str], encoder: Loaded | None, device: torch.device) -> None:
        self.schema, self.device = schema, device
        self.lexicon = {feature: number for number, feature in enumerate(lexicon)}
        self.first_marks = {kind: 1 + 2 * number for number, kind in enumerate(schema.entity_types)}
        self.splitter = None if encoder is None else Splitter(encoder)

    def prepare(self, sentence: Sentence) -> Prepared:
        words = sentence.words
        features = np.array([[self.lexicon.get(feature, 0) for feature in _features(word)] for word in words])
        marks = np.zeros(len(words), dtype=np.int64)
        for span in sentence.entities:  # of those that overlap, the first and longest
            cover = sentence.cover(span)
            if span.type in self.first_marks and marks[cover.start] == OUTSIDE:
                marks[cover.start : cover.stop] = self.first_marks[span.type] + 1
                marks[cover.start] -= 1
        return Prepared(features, marks, self.splitter.pieces(sentence) if self.splitter else ())

    def words(self, rows: Sequence[Prepared]) -> Words:
        marks, units, kinds, unit_lengths = _units(rows)
        index = functools.partial(as_index, device=self.device)
        return Words(
            features=index(np.concatenate([row.features for row in rows])),
            marks=index(marks),
            units=index(units),
            kinds=index(kinds),
            lengths=[len(row.marks) for row in rows],
            unit_lengths=unit_lengths.tolist(),
            pieces=[row.pieces for row in rows],
        )

    def pairs(self, rows: Sequence[Prepared], triggers: Sequence[Sequence[Trigger]]) -> Pairs | None:
        """`triggers` holds those of each row."""
        flat = [trigger for found in triggers for trigger in found]
        if not flat:
            return None
        row_of = np.repeat(np.arange(len(rows)), [len(found) for found in triggers])
        marks, unit_of, kinds, unit_lengths = _units(rows)
        lengths = np.array([len(row.marks) for row in rows])
        heads = (lengths.cumsum() - lengths)[row_of] + [trigger.word for trigger in flat]
        owners, units = _repeated(unit_lengths, row_of)
        step_owners, step_words = _repeated(lengths, row_of)
        offsets = units - unit_of[heads][owners]
        passed = (kinds > 0).cumsum()
        between = passed[units] - passed[units - offsets] - ((offsets < 0) & (kinds[units] > 0))
        edges = np.where(marks == OUTSIDE, 0, 2 - marks % 2)
        index = functools.partial(as_index, device=self.device)
        return Pairs(
            places=[(row, trigger.word) for row, found in enumerate(triggers) for trigger in found],
            heads=index(heads),
            types=index([self.schema.event_types.index(trigger.type) for trigger in flat]),
            unit_lengths=unit_lengths[row_of].tolist(),
            triggers=index(owners),
            units=index(units),
            distances=index(np.sign(offsets) * np.searchsorted(DISTANCES, abs(offsets), side="right") + len(DISTANCES)),
            between=index(between.clip(-MOST_BETWEEN, MOST_BETWEEN) + MOST_BETWEEN),
            own=index(np.arange(len(owners)) - offsets),
            step_words=index(step_words),
            step_pairs=index((np.flatnonzero(offsets == 0) - unit_of[heads])[step_owners] + unit_of[step_words]),
            step_places=index(2 * edges[step_words] + (step_words == heads[step_owners])),
        )


def _units(rows: Sequence[Prepared]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mark and the unit of each word, the kind of each unit, and how many units each row has."""
    marks = np.concatenate([row.marks for row in rows])
    begins = (marks == OUTSIDE) | (marks % 2 == 1)
    counts = np.add.reduceat(begins.astype(np.int64), np.cumsum([0, *(len(row.marks) for row in rows[:-1])]))
    return marks, begins.cumsum() - 1, (marks[begins] + 1) // 2, counts


def _repeated(lengths: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of rows that lie end to end, every place of each of `rows`. Gives a place in `rows` and the place, for each."""
    sizes, starts = lengths[rows], (lengths.cumsum() - lengths)[rows]
    owners = np.repeat(np.arange(len(rows)), sizes)
    return owners, np.arange(len(owners)) - (sizes.cumsum() - sizes - starts)[owners]
