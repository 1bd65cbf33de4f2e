"""The network: an encoder of words, the upper and the lower policy, and a tagger of entities."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tunefork.events.inputs import DISTANCES, MOST_BETWEEN, Pairs, Words
from tunefork.events.schema import Schema
from tunefork.models.body import Body
from tunefork.models.packing import as_index
from tunefork.models.recurrent import BiRNN
from tunefork.runtime.devices import Compute

WIDTH, LEXICAL_WIDTH, LOWER_WIDTH = 256, 96, 128
DROPOUT = 0.25

Cell = Literal["gru", "lstm"]


class WordEncoder(nn.Module):
    """A state for each word: a BiRNN over word embeddings and, if there is one, a pretrained encoder's states."""

    def __init__(self, marks: int, lexicon: int, pretrained: Any, cell: Cell, compute: Compute) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.lexicon = _table(lexicon, LEXICAL_WIDTH, 0.1)
        self.marks = _table(1 + marks, LEXICAL_WIDTH, 0.3)
        self.from_lexicon = nn.Linear(LEXICAL_WIDTH, WIDTH)
        if pretrained is not None:
            self.body = Body(pretrained, compute)
            tokens = pretrained.get_input_embeddings().weight
            self.token_marks = _table(1 + marks, tokens.shape[1], 0.0)
            self.from_pretrained = nn.Linear(pretrained.config.hidden_size, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.recurrent = BiRNN(WIDTH, WIDTH // 2, cell=cell, layers=1 + (pretrained is None), dropout=DROPOUT)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, words: Words) -> Tensor:
        """[words, WIDTH]."""
        x = self.from_lexicon(self.dropout(self.lexicon(words.features).sum(1) + self.marks(words.shown)))
        if words.pieces is not None and words.owners is not None:
            added = self.token_marks(words.shown.index_select(0, words.owners))
            states = self.body.states(dataclasses.replace(words.pieces, added=added))
            sums = states.new_zeros(len(x), states.shape[1]).index_add(0, words.owners, states)
            counts = states.new_zeros(len(x), 1).index_add(0, words.owners, torch.ones_like(states[:, :1]))
            x = x + self.from_pretrained(sums / counts)
        x = self.dropout(self.norm(x))
        return 0.5 * x + _along_rows(self.recurrent, x, words.lengths)


class LowerPolicy(nn.Module):
    """Reads a sentence once for each trigger, knowing where that is and of which type."""

    def __init__(self, marks: int, types: int, tags: int, cell: Cell) -> None:
        super().__init__()
        self.word, self.trigger = nn.Linear(WIDTH, 2 * LOWER_WIDTH), nn.Linear(WIDTH, 2 * LOWER_WIDTH)
        self.marks, self.types = _table(marks, 2 * LOWER_WIDTH, 0.3), _table(types, 2 * LOWER_WIDTH, 0.3)
        self.distances = _table(2 * len(DISTANCES) + 1, LOWER_WIDTH, 0.3)
        self.between = _table(2 * MOST_BETWEEN + 1, LOWER_WIDTH, 0.3)
        self.recurrent = BiRNN(LOWER_WIDTH, LOWER_WIDTH // 2, cell=cell)
        self.mix = nn.Sequential(nn.Linear(4 * LOWER_WIDTH, LOWER_WIDTH), nn.GELU(), nn.Dropout(0.1))
        self.tags = nn.Linear(LOWER_WIDTH, tags)

    def forward(self, states: Tensor, marks: Tensor, pairs: Pairs) -> Tensor:
        """Logits [pairs, tags]."""
        word, key = (self.word(states) + self.marks(marks)).index_select(0, pairs.words).chunk(2, dim=1)
        triggers = self.trigger(states.index_select(0, pairs.heads)) + self.types(pairs.types)
        trigger, query = triggers.index_select(0, pairs.triggers).chunk(2, dim=1)
        x = word + trigger + self.distances(pairs.distances) + self.between(pairs.between)
        read = _along_rows(self.recurrent, x, pairs.lengths)
        return self.tags(self.mix(torch.cat([x, read, read.index_select(0, pairs.own), key * query], dim=1)))


class EventPolicy(nn.Module):
    def __init__(self, schema: Schema, lexicon: int, pretrained: Any, cell: Cell, compute: Compute) -> None:
        super().__init__()
        marks = 1 + 2 * len(schema.entity_types)
        self.encoder = WordEncoder(marks, lexicon, pretrained, cell, compute)
        self.upper = nn.Linear(WIDTH, len(schema.labels))
        self.lower = LowerPolicy(marks, len(schema.event_types), len(schema.tags), cell)
        self.entities = nn.Linear(WIDTH, marks)
        with torch.no_grad():  # most words are nothing
            self.upper.bias[0] = self.entities.bias[0] = 4.0

    def forward(self, words: Words, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of the upper policy [words, labels], the lower [pairs, tags] and the tagger [words, marks]."""
        states = self.encoder(words)
        return self.upper(states), self.lower(states, words.marks, pairs), self.entities(states)


def _table(rows: int, width: int, deviation: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * deviation, freeze=False)


def _along_rows(recurrent: BiRNN, x: Tensor, lengths: Sequence[int]) -> Tensor:
    """`recurrent` over rows that lie end to end in `x` [tokens, width]."""
    sizes = np.asarray(lengths)
    real = np.arange(sizes.max()) < sizes[:, None]
    grid = ((sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max())) * real
    padded = x.index_select(0, as_index(grid.ravel(), x.device)).view(*grid.shape, -1)
    return recurrent(padded, lengths).flatten(0, 1).index_select(0, as_index(np.flatnonzero(real), x.device))
