"""Decoding on a CPU. A prompt's keys and values are stored once, nothing is padded, and no row is ever moved."""

import numpy as np
import torch
from torch import Tensor

from tunefork.models.fast.attention import attend
from tunefork.models.fast.decoder import Decoder
from tunefork.models.fast.token_attention import attend_token
from tunefork.models.head import Head
from tunefork.models.packing import Packed
from tunefork.runtime.cores import in_parts

PAIRS_A_THREAD = 20_000  # of a query and a key. For fewer, waking a thread takes as long as the work.


class CpuDecoding:
    """At most `most_rows` of the rows grow at once. When some have ended, `advance` starts the next in their place."""

    def __init__(
        self, decoder: Decoder, head: Head, prompts: Packed, copies: int, new_tokens: int, most_rows: int
    ) -> None:
        self.decoder, self.head, lengths = decoder, head, np.array(prompts.lengths)
        self.owners = np.arange(len(lengths)).repeat(copies)  # the prompt of each row that has not started yet
        self.prompt_spans = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        # A row's own tokens follow all the prompts, in one of these slots.
        self.slots = lengths.sum() + new_tokens * np.arange(min(most_rows, len(self.owners)))
        self.spans = np.empty((0, 4), np.int64)  # as `attend_token` takes them
        self.cache: list[np.ndarray] = []  # for each layer, [keys and values, heads, places, size]

        def remember(
            number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None
        ) -> Tensor:
            self.cache.append(np.empty((2, key.shape[1], self.slots[-1] + new_tokens, key.shape[2]), np.float32))
            for store, part in zip(torch.from_numpy(self.cache[-1]), (key, value), strict=True):
                store[:, : len(part)] = part.transpose(0, 1)
            return attend(prompts, query, key, value, causal=True, window=window)

        self.prompt_states = decoder(prompts.ids, prompts.positions, remember, at=prompts.index(lengths.cumsum() - 1))
        self.logits = head(self.prompt_states)[self._start_rows()]

    def advance(self, tokens: Tensor) -> None:
        states = self.prompt_states[:0]
        if len(tokens):
            positions = self.spans[:, 1] - self.spans[:, 0] + self.spans[:, 3] - self.spans[:, 2]
            self.spans[:, 3] += 1
            states = self.decoder(tokens, torch.from_numpy(positions), self._attend)
        self.logits = self.head(torch.cat([states, self.prompt_states[self._start_rows()]]))

    def keep(self, rows: Tensor) -> None:
        self.spans = self.spans[rows.numpy()]

    def _start_rows(self) -> Tensor:
        """Give the free slots to waiting rows, and return the numbers of their prompts."""
        free = np.setdiff1d(self.slots, self.spans[:, 2])[: len(self.owners)]
        starting, self.owners = np.split(self.owners, [len(free)])
        self.spans = np.vstack([self.spans, np.column_stack([self.prompt_spans[starting], free, free])])
        return torch.from_numpy(starting)

    def _attend(
        self, number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None
    ) -> Tensor:
        spans = _within(window, self.spans) if window else self.spans
        new = [part.float().contiguous().numpy() for part in (query, key, value)]
        mixed, seen = np.empty_like(new[0]), spans[:, 1] - spans[:, 0] + spans[:, 3] - spans[:, 2]

        def work(rows: slice) -> None:
            scores = np.empty(seen.max() + 3, np.float32)
            attend_token(*(part[rows] for part in new), *self.cache[number], spans[rows], scores, mixed[rows])

        in_parts(work, len(spans), most=int(seen.sum()) * query.shape[1] // PAIRS_A_THREAD)
        return torch.from_numpy(mixed).flatten(1)


def _within(window: int, spans: np.ndarray) -> np.ndarray:
    """The spans of each row's last `window` tokens."""
    start, stop, own_start, own_stop = spans.T
    left = (window - (own_stop - own_start)).clip(0)
    return np.column_stack([np.maximum(start, stop - left), stop, np.maximum(own_start, own_stop - window), own_stop])
