"""What a pretrained encoder makes of each word."""

import functools
import math
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tokenizers
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from tunefork.events.documents import MOST_WORDS, Sentence
from tunefork.models.body import Body
from tunefork.models.loading import Loaded
from tunefork.models.packing import as_index, pack
from tunefork.models.special_tokens import Frame, encode
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute

MOST_PIECES = 6  # of one word
FRAME = 4  # tokens, at most, around a sentence

Pieces = tuple[tuple[int, ...], ...]  # the tokens of each word of a sentence


def most_words(encoder: Loaded | None) -> int:
    """In one sentence. Each word needs a token."""
    return MOST_WORDS if encoder is None else max(1, min(MOST_WORDS, encoder.limits.length - FRAME))


def unknown_text(encoder: Loaded | None, lexicon: Sequence[str], name: str) -> UnknownText:
    """What an extractor cannot read. Without an encoder it goes by spelling, and knows its lexicon's characters."""
    if encoder is not None:
        return UnknownText(encoder.tokenizer, name, "extractor")
    characters = "".join([string.printable, *lexicon])
    tokens = dict.fromkeys(["<unk>", *characters, *characters.upper()])
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({t: n for n, t in enumerate(tokens)}, [], unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    return UnknownText(tokenizer, name, "extractor")


class Splitter:
    """Words to tokens. Where a sentence would be too long for the encoder, its words lose their last tokens."""

    def __init__(self, encoder: Loaded) -> None:
        tokenizer, self.limits = encoder.tokenizer, encoder.limits
        blank = (tokenizer.unk_token_id or 0,)
        frame = Frame.of(tokenizer)
        self.opening, self.closing = (tuple(ids[: FRAME // 2]) or blank for ids in (frame.opening, frame.closing))
        self.tokens = functools.lru_cache(2**16)(lambda word: tuple(encode(tokenizer, word)[:MOST_PIECES]) or blank)

    def pieces(self, sentence: Sentence) -> Pieces:
        places = zip(sentence.words[1:-1], sentence.starts[1:], sentence.ends, strict=False)
        inner = [self.tokens(" " * (start > before) + word) for word, start, before in places]
        most = MOST_PIECES
        while most > 1 and sum(min(most, len(tokens)) for tokens in inner) > self.limits.length - FRAME:
            most -= 1
        pieces = (self.opening, *(tokens[:most] for tokens in inner), self.closing)
        self.limits.check_ids([token for tokens in pieces for token in tokens], "a sentence")
        return pieces


def layers_to_read(depth: int, *, trains: bool) -> list[int]:
    """Counted from 1. Of an encoder that stays as it is, the middle layers say most about syntax: 4 to 9 of 12."""
    return [depth] if trains else list(range(math.ceil(depth / 3), math.ceil(3 * depth / 4) + 1))


class WordStates(nn.Module):
    """The mean state of each word's tokens over `layers`."""

    def __init__(self, model: Any, layers: list[int], compute: Compute) -> None:
        super().__init__()
        self.model, self.layers, self.device = model, layers, compute.device
        self.body = Body(model, compute)
        self.width: int = model.config.hidden_size
        self.remembered: dict[Pieces, Tensor] = {}
        self.remembered_as = torch.float16
        self._for_measuring = Body(model, compute.fp32), dict[Pieces, Tensor](), torch.float32

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Inside the block, sentences are read in fp32, and remembered in fp32 apart from those of training."""
        usual = self.body, self.remembered, self.remembered_as
        self.body, self.remembered, self.remembered_as = self._for_measuring
        try:
            yield
        finally:
            self.body, self.remembered, self.remembered_as = usual

    def forward(self, rows: Sequence[Pieces]) -> Tensor:
        """[words, width]."""
        if all(row in self.remembered for row in rows):
            return torch.cat([self.remembered[row] for row in rows]).float().to(self.device)
        batch = pack([[token for tokens in row for token in tokens] for row in rows], self.device)
        found = self.body.layer_states(batch, max(self.layers))
        states = torch.stack([F.layer_norm(found[layer], (self.width,)) for layer in self.layers]).mean(0)
        counts = [len(tokens) for row in rows for tokens in row]
        return mean_of(states, as_index(np.repeat(np.arange(len(counts)), counts), self.device), len(counts))

    @torch.no_grad()
    def remember(self, rows: Sequence[Pieces], advance: Callable[[int], None] = lambda count: None) -> None:
        """Read each sentence once and keep its states. It is for weights that will not change."""
        new = [row for row in dict.fromkeys(rows) if row not in self.remembered]
        advance(len(rows) - len(new))
        batches = [[new[n] for n in numbers] for numbers in self.body.batches([sum(map(len, row)) for row in new])]
        for first in range(0, len(batches), processes.count()):
            some = batches[first : first + processes.count()]
            states = processes.spread(lambda own: [self(batch).cpu().to(self.remembered_as) for batch in own], some)
            for batch, found in zip(some, states, strict=True):
                self.remembered.update(zip(batch, found.split([len(row) for row in batch]), strict=True))
                advance(len(batch))


def mean_of(x: Tensor, groups: Tensor, size: int) -> Tensor:
    """[size, width]: the mean of the rows of `x` in each group. Every group must have a row."""
    sums = x.new_zeros(size, x.shape[1]).index_add(0, groups, x)
    return sums / x.new_zeros(size, 1).index_add(0, groups, torch.ones_like(x[:, :1]))
