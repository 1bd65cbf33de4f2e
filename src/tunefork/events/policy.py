"""The network: an encoder of words, an ensemble of upper and lower policies, and a tagger of entities."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.events.design import Cell, Design
from tunefork.events.inputs import DISTANCES, MOST_BETWEEN, Pairs, Words
from tunefork.events.pretrained import FULL_ATTENTION, Encoded, WordStates, mean_of
from tunefork.events.schema import Schema
from tunefork.models.packing import as_index
from tunefork.models.recurrent import BiRNN

WIDTH, LEXICAL_WIDTH, LOWER_WIDTH, TAGGER_WIDTH = 256, 64, 128, 96
DROPOUT, WORD_DROPOUT = 0.35, 0.15
BYPASS_WEIGHT = 0.3  # of what goes around a recurrent layer


class States(NamedTuple):
    words: Tensor  # [words, WIDTH]
    units: Tensor  # [units, WIDTH]


class Read(NamedTuple):
    """Some sentences, as the members have read them."""

    words: Words
    encoded: Encoded | None
    embedded: Tensor  # [words, WIDTH], by the first member
    states: list[States]  # [members]
    triggers: Tensor  # [members, words, labels]: the upper policies' logits


class Arguments(NamedTuple):
    """The lower policies' logits."""

    tags: Tensor  # [members, steps, tags]
    modifiers: Tensor  # [members, steps, modifiers]: of an event that has this word as its trigger or as an argument


class Logits(NamedTuple):
    triggers: Tensor  # [members, words, labels]
    arguments: Arguments | None
    entities: Tensor  # [words, marks]


class BlockDropout(nn.Dropout):
    """Drops the features of [rows, width] eight at a time: on a CPU, drawing for each took a sixth of a step."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        blocks = x.unflatten(1, (-1, math.gcd(8, x.shape[1])))
        return (blocks * super().forward(torch.ones_like(blocks[..., :1]))).flatten(1)


class Embedder(nn.Module):
    """A vector for each word, from its spelling and from a pretrained encoder if there is one. It sees no entity."""

    pretrained: WordStates | None  # the first member's embedder holds the encoder that all share

    def __init__(self, lexicon_size: int, pretrained_width: int) -> None:
        super().__init__()
        self.lexicon = _table(lexicon_size, LEXICAL_WIDTH, 0.1)
        self.from_lexicon = nn.Linear(LEXICAL_WIDTH, WIDTH)
        if pretrained_width:
            self.from_pretrained = nn.Linear(pretrained_width, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.dropout, self.word_dropout = BlockDropout(DROPOUT), nn.Dropout(WORD_DROPOUT)

    def forward(self, words: Words, encoded: Encoded | None) -> Tensor:
        """[words, WIDTH]."""
        features = self.lexicon(words.features)
        x = self.from_lexicon((features * self.word_dropout(torch.ones_like(features[..., :1]))).sum(1))
        if encoded is not None:
            x = x + self.from_pretrained(self.dropout(encoded.states)) * self.word_dropout(torch.ones_like(x[:, :1]))
        return self.norm(x)


class Reader(nn.Module):
    """Reads a sentence with its entities."""

    def __init__(self, kind_count: int, cell: Cell, layers: int) -> None:
        super().__init__()
        self.kinds, self.is_entity = _table(kind_count, WIDTH, 0.3), _table(2, WIDTH, 0.5)
        self.recurrent = BiRNN(WIDTH, WIDTH // 2, cell=cell, layers=layers, dropout=DROPOUT)
        self.dropout = BlockDropout(DROPOUT)

    def forward(self, x: Tensor, words: Words) -> States:
        """`x` is [words, WIDTH]."""
        x = self.dropout(x)
        marks = self.kinds(words.kinds) + self.is_entity(words.kinds.clamp(max=1))
        units = mean_of(x, words.units, len(words.kinds))
        read = self.dropout(_along_rows(self.recurrent, units + marks, words.unit_lengths)) + BYPASS_WEIGHT * marks
        return States(BYPASS_WEIGHT * x + read.index_select(0, words.units), BYPASS_WEIGHT * units + read)


class LowerPolicy(nn.Module):
    """Reads a sentence once for each trigger, knowing where that is and of which type."""

    parts: Tensor

    def __init__(self, schema: Schema, design: Design, heads: int) -> None:
        super().__init__()
        self.unit, self.trigger = nn.Linear(WIDTH, 2 * LOWER_WIDTH), nn.Linear(WIDTH, 2 * LOWER_WIDTH)
        self.types = _table(len(schema.event_types), 2 * LOWER_WIDTH, 0.3)
        self.distances = _table(2 * len(DISTANCES) + 1, LOWER_WIDTH, 0.5)
        self.between = _table(2 * MOST_BETWEEN + 1, LOWER_WIDTH, 0.3)
        self.recurrent = BiRNN(LOWER_WIDTH, LOWER_WIDTH // 2, cell=design.cell)
        self.mix = nn.Sequential(nn.Linear(4 * LOWER_WIDTH, LOWER_WIDTH), nn.GELU(), BlockDropout(0.1))
        # A tag's logit is the sum of its parts', so that what is learned of Themes holds for every kind of Theme.
        self.register_buffer("parts", torch.from_numpy(schema.tags.parts()), persistent=False)
        self.of_pair, self.of_word = nn.Linear(LOWER_WIDTH, len(self.parts)), nn.Linear(WIDTH, len(self.parts))
        self.of_place = _table(6, len(self.parts), 0.0)
        self.other_triggers = nn.Linear(len(schema.labels), 2 * LOWER_WIDTH) if design.sees_triggers else None
        self.attention = nn.Sequential(BlockDropout(0.1), nn.Linear(2 * heads, LOWER_WIDTH)) if heads else None
        self.modifiers = nn.Linear(LOWER_WIDTH + WIDTH, len(design.modifiers)) if design.modifiers else None
        if self.modifiers is not None:
            nn.init.constant_(self.modifiers.bias, -3.0)  # most events have none

    def forward(self, states: States, pairs: Pairs, labels: Tensor, attention: Tensor | None) -> Tensor:
        """Logits [steps, tags + modifiers], given the chances of `labels` [units, labels] and `_pair_attention`."""
        units = self.unit(states.units)
        if self.other_triggers is not None:
            units = units + 4 * self.other_triggers(labels)
        unit, key = units.index_select(0, pairs.units).chunk(2, dim=1)
        heads = states.words.index_select(0, pairs.heads)
        trigger, query = (self.trigger(heads) + self.types(pairs.types)).index_select(0, pairs.triggers).chunk(2, dim=1)
        x = unit + trigger + self.distances(pairs.distances) + self.between(pairs.between)
        if self.attention is not None:
            x = x + 2 * self.attention(attention)
        read = _along_rows(self.recurrent, x, pairs.unit_lengths)
        mixed = self.mix(torch.cat([x, read, read.index_select(0, pairs.own), key * query], dim=1))
        scores = (
            self.of_pair(mixed).index_select(0, pairs.step_pairs)
            + self.of_word(states.words).index_select(0, pairs.step_words)
            + 20 * self.of_place(pairs.step_places)  # nearly rules, which Adam must reach in few steps
        )
        if self.modifiers is None:
            return scores @ self.parts
        modifiers = self.modifiers(torch.cat([mixed, heads.index_select(0, pairs.triggers)], dim=1))
        return torch.cat([scores @ self.parts, modifiers.index_select(0, pairs.step_pairs)], dim=1)


class Tagger(nn.Module):
    """Finds the entities of raw text."""

    def __init__(self, mark_count: int, cell: Cell) -> None:
        super().__init__()
        self.recurrent = BiRNN(WIDTH, TAGGER_WIDTH // 2, cell=cell)
        self.marks = nn.Linear(WIDTH + TAGGER_WIDTH, mark_count)
        with torch.no_grad():  # most words are in no entity
            self.marks.bias[0] = 4.0

    def forward(self, x: Tensor, words: Words) -> Tensor:
        """Logits [words, marks]."""
        return self.marks(torch.cat([BYPASS_WEIGHT * x, _along_rows(self.recurrent, x, words.lengths)], dim=1))


class Member(nn.Module):
    """An upper and a lower policy, with the layers below them."""

    def __init__(self, schema: Schema, design: Design, lexicon_size: int, pretrained: WordStates | None) -> None:
        super().__init__()
        self.embedder = Embedder(lexicon_size, pretrained.width if pretrained else 0)
        self.reader = Reader(1 + len(schema.entity_types), design.cell, layers=1 if pretrained else 2)
        self.upper = nn.Linear(WIDTH, len(schema.labels))
        self.lower = LowerPolicy(schema, design, pretrained.heads if pretrained else 0)
        with torch.no_grad():  # most words are nothing
            self.upper.bias[0] = 4.0


class EventPolicy(Member):
    """The first member of the ensemble, which also holds the encoder, the tagger and the other members."""

    def __init__(self, schema: Schema, design: Design, lexicon_size: int, pretrained: WordStates | None) -> None:
        super().__init__(schema, design, lexicon_size, pretrained)
        self.embedder.pretrained, self.tag_count = pretrained, len(schema.tags)
        self.tagger = Tagger(1 + 2 * len(schema.entity_types), design.cell)
        others = [Member(schema, design, lexicon_size, pretrained) for _ in range(design.members - 1)]
        self.others, self.members = nn.ModuleList(others), (self, *others)

    def forward(self, words: Words, pairs: Pairs | None) -> Logits:
        """Every part in one call, for `inspect`."""
        return self.logits(self.read(words), pairs)

    @contextmanager
    def only(self, count: int) -> Iterator[None]:
        """Inside the block, the ensemble is its first `count` members."""
        members, self.members = self.members, self.members[:count]
        try:
            yield
        finally:
            self.members = members

    def read(self, words: Words) -> Read:
        encoded = self._encoded(words)
        embedded = [member.embedder(words, encoded) for member in self.members]
        states = [member.reader(x, words) for member, x in zip(self.members, embedded, strict=True)]
        triggers = torch.stack([member.upper(own.words) for member, own in zip(self.members, states, strict=True)])
        return Read(words, encoded, embedded[0], states, triggers)

    def arguments(self, read: Read, pairs: Pairs) -> Arguments:
        attention, found = _pair_attention(read.encoded, pairs), []
        for member, states, chances in zip(self.members, read.states, read.triggers.detach().softmax(2), strict=True):
            found.append(member.lower(states, pairs, mean_of(chances, read.words.units, len(states.units)), attention))
        logits = torch.stack(found)
        return Arguments(logits[..., : self.tag_count], logits[..., self.tag_count :])

    def logits(self, read: Read, pairs: Pairs | None) -> Logits:
        return Logits(read.triggers, pairs and self.arguments(read, pairs), self.tagger(read.embedded, read.words))

    def entities(self, words: Words) -> Tensor:
        """The tagger's logits alone: [words, marks]."""
        return self.tagger(self.embedder(words, self._encoded(words)), words)

    def _encoded(self, words: Words) -> Encoded | None:
        return None if self.embedder.pretrained is None else self.embedder.pretrained(words.pieces)


def mean_chances(logits: Tensor) -> Tensor:
    """The ensemble's probabilities: [members, places, actions] to [places, actions]."""
    return logits.softmax(2).mean(0)


def _pair_attention(encoded: Encoded | None, pairs: Pairs) -> Tensor | None:
    """[pairs, 2 * heads]: how much the trigger attends to the unit's words in each head, and they to it."""
    if encoded is None or not encoded.attention[0].shape[2]:
        return None
    both_ways = [(encoded.attention[row][word], encoded.attention[row][:, word]) for row, word in pairs.places]
    steps = torch.cat([torch.cat(way) for way in zip(*both_ways, strict=True)], dim=1).float() / FULL_ATTENTION
    return mean_of(steps.to(pairs.units.device), pairs.step_pairs, len(pairs.units))


def _table(rows: int, width: int, deviation: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * deviation, freeze=False)


def _along_rows(recurrent: BiRNN, x: Tensor, lengths: Sequence[int]) -> Tensor:
    """`recurrent` over rows that lie end to end in `x` [tokens, width]."""
    sizes = np.asarray(lengths)
    real = np.arange(sizes.max()) < sizes[:, None]
    grid = ((sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max())) * real
    padded = x.index_select(0, as_index(grid.ravel(), x.device)).view(*grid.shape, -1)
    return recurrent(padded, lengths).flatten(0, 1).index_select(0, as_index(np.flatnonzero(real), x.device))
