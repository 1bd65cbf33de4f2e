"""What a pretrained encoder makes of each word."""

import functools
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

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
from tunefork.models.plain import map_batches
from tunefork.models.special_tokens import Frame, encode
from tunefork.models.unknown_text import UnknownText
from tunefork.runtime import processes
from tunefork.runtime.devices import Compute

MOST_PIECES = 6  # of one word
FRAME = 4  # tokens, at most, around a sentence
FULL_ATTENTION = 255
BATCHES_AT_ONCE = 9  # between two reports of progress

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


class Encoded(NamedTuple):
    """What the encoder makes of some sentences."""

    states: Tensor  # [words, width]
    attention: list[Tensor]  # for each sentence, on the CPU: [words, words, heads], as `_WordAttention` gives it


class WordStates(nn.Module):
    """The mean state of each word's tokens over each group of layers, and with `attends` the attention between words.

    Many heads of a pretrained encoder follow the syntax, which is most of what links a trigger to its arguments.
    """

    def __init__(self, model: Any, groups: Sequence[Sequence[int]], compute: Compute, *, attends: bool = False) -> None:
        super().__init__()
        self.model, self.groups, self.depth, self.device = model, groups, max(map(max, groups)), compute.device
        self.body = Body(model, compute)
        self.width: int = len(groups) * model.config.hidden_size
        self.heads: int = self.depth * model.config.num_attention_heads if attends and self.body.encoder else 0
        self.remembered: dict[Pieces, tuple[Tensor, Tensor]] = {}
        self.remembered_as = torch.float16, torch.uint8
        self._for_measuring = Body(model, compute.fp32), dict(self.remembered), (torch.float32, torch.float16)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Inside the block, sentences are read in fp32, and remembered unrounded, apart from those of training."""
        usual = self.body, self.remembered, self.remembered_as
        self.body, self.remembered, self.remembered_as = self._for_measuring
        try:
            yield
        finally:
            self.body, self.remembered, self.remembered_as = usual

    def forward(self, rows: Sequence[Pieces]) -> Encoded:
        if all(row in self.remembered for row in rows):
            states, attention = zip(*(self.remembered[row] for row in rows), strict=True)
            return Encoded(torch.cat(states).float().to(self.device), list(attention))
        batch = pack([[token for tokens in row for token in tokens] for row in rows], self.device)
        watch = _WordAttention(rows, batch.runs, self.heads)
        found = self.body.layer_states(batch, self.depth, watch if self.heads else None)
        means = [torch.stack([F.layer_norm(found[n], found[n].shape[1:]) for n in ns]).mean(0) for ns in self.groups]
        counts = [len(tokens) for row in rows for tokens in row]
        words = as_index(np.repeat(np.arange(len(counts)), counts), self.device)
        return Encoded(mean_of(torch.cat(means, dim=1), words, len(counts)), watch.by_sentence())

    @torch.no_grad()
    def remember(self, rows: Sequence[Pieces], advance: Callable[[int], None] = lambda count: None) -> None:
        """Read each sentence once and keep what comes of it. It is for weights that will not change."""
        new = [row for row in dict.fromkeys(rows) if row not in self.remembered]
        advance(len(rows) - len(new))
        batches = [[new[n] for n in numbers] for numbers in self.body.batches([sum(map(len, row)) for row in new])]
        for first in range(0, len(batches), at_once := BATCHES_AT_ONCE * processes.count()):
            some = batches[first : first + at_once]
            for batch, found in zip(some, processes.spread(self._to_keep, some), strict=True):
                self.remembered.update(zip(batch, found, strict=True))
                advance(len(batch))

    def _to_keep(self, batches: Sequence[Sequence[Pieces]]) -> list[list[tuple[Tensor, Tensor]]]:
        def kept(rows: Sequence[Pieces]) -> list[tuple[Tensor, Tensor]]:
            (states, attention), (for_states, for_attention) = self(rows), self.remembered_as
            attention = [one if for_attention.is_floating_point else one.round().to(for_attention) for one in attention]
            views = states.cpu().to(for_states).split([len(row) for row in rows])
            # A view would take its whole batch along to the other processes.
            return [(one.clone(), its.clone()) for one, its in zip(views, attention, strict=True)]

        return list(map_batches(kept, batches, self.body.encoder, self.body.compute))


class _WordAttention:
    """Gathers how much each word attends to each other, layer by layer, from the attention between their tokens.

    A weight is kept as its square root times `FULL_ATTENTION`, so that a byte still tells small weights apart.
    """

    def __init__(self, rows: Sequence[Pieces], runs: Sequence[tuple[int, int]], heads: int) -> None:
        self.rows, self.done = rows, 0
        self.tokens_of_words: list[Tensor] = []  # for each run of rows of one length: [rows, 1, words, tokens]
        waiting = iter(rows)
        for count, _ in runs:
            owners = np.stack([np.repeat(range(len(row)), list(map(len, row))) for row in islice(waiting, count)])
            is_own = owners[:, None, None, :] == np.arange(owners.max() + 1)[:, None]
            self.tokens_of_words.append(torch.from_numpy(is_own).float())
        shapes = [(len(one), heads, one.shape[2], one.shape[2]) for one in self.tokens_of_words]
        self.found = [torch.zeros(shape, dtype=torch.float16) for shape in shapes]

    def __call__(self, weights: Iterator[Tensor]) -> None:
        for found, tokens, run in zip(self.found, self.tokens_of_words, weights, strict=True):
            summed = tokens @ run.detach().cpu() @ tokens.mT  # [rows, heads, words, words]
            mean = summed / tokens.sum(3, keepdim=True).clamp(min=1)
            found[:, self.done : self.done + run.shape[1]] = mean.clamp_(max=1).sqrt_().mul_(FULL_ATTENTION)
        self.done += run.shape[1]

    def by_sentence(self) -> list[Tensor]:
        padded = zip((one for run in self.found for one in run), map(len, self.rows), strict=True)
        return [one[:, :words, :words].permute(1, 2, 0).contiguous() for one, words in padded]


def mean_of(x: Tensor, groups: Tensor, size: int) -> Tensor:
    """[size, width]: the mean of the rows of `x` in each group. Every group must have a row."""
    sums = x.new_zeros(size, x.shape[1]).index_add(0, groups, x)
    return sums / x.new_zeros(size, 1).index_add(0, groups, torch.ones_like(x[:, :1]))
