"""The network: an encoder of words, the upper and the lower policy, and a tagger of entities."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.events.inputs import DISTANCES, MOST_BETWEEN, Pairs, Words
from tunefork.events.pretrained import WordStates, mean_of
from tunefork.events.schema import Schema
from tunefork.models.packing import as_index
from tunefork.models.recurrent import BiRNN

WIDTH, LEXICAL_WIDTH, LOWER_WIDTH, TAGGER_WIDTH = 256, 64, 128, 96
DROPOUT, WORD_DROPOUT = 0.35, 0.15
BYPASS_WEIGHT = 0.3  # of what goes around a recurrent layer

Cell = Literal["gru", "lstm"]


class States(NamedTuple):
    words: Tensor  # [words, WIDTH]
    units: Tensor  # [units, WIDTH]


class Logits(NamedTuple):
    triggers: Tensor  # [words, labels]
    arguments: Tensor | None  # [steps, tags]
    entities: Tensor  # [words, marks]


class Embedder(nn.Module):
    """A vector for each word, from its spelling and from a pretrained encoder if there is one. It sees no entity."""

    def __init__(self, lexicon_size: int, pretrained: WordStates | None) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.lexicon = _table(lexicon_size, LEXICAL_WIDTH, 0.1)
        self.from_lexicon = nn.Linear(LEXICAL_WIDTH, WIDTH)
        if pretrained is not None:
            self.from_pretrained = nn.Linear(pretrained.width, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.dropout, self.word_dropout = nn.Dropout(DROPOUT), nn.Dropout(WORD_DROPOUT)

    def forward(self, words: Words) -> Tensor:
        """[words, WIDTH]."""
        features = self.lexicon(words.features)
        x = self.from_lexicon((features * self.word_dropout(torch.ones_like(features[..., :1]))).sum(1))
        if self.pretrained is not None:
            states = self.from_pretrained(self.dropout(self.pretrained(words.pieces)))
            x = x + states * self.word_dropout(torch.ones_like(x[:, :1]))
        return self.norm(x)


class Reader(nn.Module):
    """Reads a sentence with its entities."""

    def __init__(self, kind_count: int, cell: Cell, layers: int) -> None:
        super().__init__()
        self.kinds, self.is_entity = _table(kind_count, WIDTH, 0.3), _table(2, WIDTH, 0.5)
        self.recurrent = BiRNN(WIDTH, WIDTH // 2, cell=cell, layers=layers, dropout=DROPOUT)
        self.dropout = nn.Dropout(DROPOUT)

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

    def __init__(self, schema: Schema, cell: Cell) -> None:
        super().__init__()
        self.unit, self.trigger = nn.Linear(WIDTH, 2 * LOWER_WIDTH), nn.Linear(WIDTH, 2 * LOWER_WIDTH)
        self.types = _table(len(schema.event_types), 2 * LOWER_WIDTH, 0.3)
        self.distances = _table(2 * len(DISTANCES) + 1, LOWER_WIDTH, 0.5)
        self.between = _table(2 * MOST_BETWEEN + 1, LOWER_WIDTH, 0.3)
        self.recurrent = BiRNN(LOWER_WIDTH, LOWER_WIDTH // 2, cell=cell)
        self.mix = nn.Sequential(nn.Linear(4 * LOWER_WIDTH, LOWER_WIDTH), nn.GELU(), nn.Dropout(0.1))
        # A tag's logit is the sum of its parts', so that what is learned of Themes holds for every kind of Theme.
        self.register_buffer("parts", torch.from_numpy(schema.tags.parts()), persistent=False)
        self.of_pair, self.of_word = nn.Linear(LOWER_WIDTH, len(self.parts)), nn.Linear(WIDTH, len(self.parts))
        self.of_place = _table(6, len(self.parts), 0.0)

    def forward(self, states: States, pairs: Pairs) -> Tensor:
        """Logits [steps, tags]."""
        unit, key = self.unit(states.units).index_select(0, pairs.units).chunk(2, dim=1)
        triggers = self.trigger(states.words.index_select(0, pairs.heads)) + self.types(pairs.types)
        trigger, query = triggers.index_select(0, pairs.triggers).chunk(2, dim=1)
        x = unit + trigger + self.distances(pairs.distances) + self.between(pairs.between)
        read = _along_rows(self.recurrent, x, pairs.unit_lengths)
        mixed = self.mix(torch.cat([x, read, read.index_select(0, pairs.own), key * query], dim=1))
        scores = (
            self.of_pair(mixed).index_select(0, pairs.step_pairs)
            + self.of_word(states.words).index_select(0, pairs.step_words)
            + 20 * self.of_place(pairs.step_places)  # nearly rules, which Adam must reach in few steps
        )
        return scores @ self.parts


class Tagger(nn.Module):
    """Finds the entities of raw text."""

    def __init__(self, mark_count: int, cell: Cell) -> None:
        super().__init__()
        self.recurrent = BiRNN(WIDTH, TAGGER_WIDTH // 2, cell=cell)
        self.marks = nn.Linear(WIDTH + TAGGER_WIDTH, mark_count)

    def forward(self, x: Tensor, words: Words) -> Tensor:
        """Logits [words, marks]."""
        return self.marks(torch.cat([BYPASS_WEIGHT * x, _along_rows(self.recurrent, x, words.lengths)], dim=1))


class EventPolicy(nn.Module):
    def __init__(self, schema: Schema, lexicon_size: int, pretrained: WordStates | None, cell: Cell) -> None:
        super().__init__()
        self.embedder = Embedder(lexicon_size, pretrained)
        self.reader = Reader(1 + len(schema.entity_types), cell, layers=1 if pretrained else 2)
        self.upper = nn.Linear(WIDTH, len(schema.labels))
        self.lower = LowerPolicy(schema, cell)
        self.tagger = Tagger(1 + 2 * len(schema.entity_types), cell)
        with torch.no_grad():  # most words are nothing
            self.upper.bias[0] = self.tagger.marks.bias[0] = 4.0

    def forward(self, words: Words, pairs: Pairs | None) -> Logits:
        embedded = self.embedder(words)
        states = self.reader(embedded, words)
        lower = None if pairs is None else self.lower(states, pairs)
        return Logits(self.upper(states.words), lower, self.tagger(embedded, words))

    def read(self, words: Words) -> States:
        return self.reader(self.embedder(words), words)


def _table(rows: int, width: int, deviation: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * deviation, freeze=False)


def _along_rows(recurrent: BiRNN, x: Tensor, lengths: Sequence[int]) -> Tensor:
    """`recurrent` over rows that lie end to end in `x` [tokens, width]."""
    sizes = np.asarray(lengths)
    real = np.arange(sizes.max()) < sizes[:, None]
    grid = ((sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max())) * real
    padded = x.index_select(0, as_index(grid.ravel(), x.device)).view(*grid.shape, -1)
    return recurrent(padded, lengths).flatten(0, 1).index_select(0, as_index(np.flatnonzero(real), x.device))
