"""Decoding on a CPU. A prompt's keys and values are stored once, nothing is padded, and no row is ever moved."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tunefork.models.fast.attention import attend
from tunefork.models.fast.decoder import Decoder
from tunefork.models.fast.token_attention import attend_token
from tunefork.models.head import Head
from tunefork.models.packing import Packed
from tunefork.runtime.cores import in_parts
from tunefork.runtime.small_products import COLUMNS, ROWS

PAIRS_A_THREAD = 400_000  # of a query and a key. For fewer, PyTorch's threads still hold the other cores, waiting.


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
        self.spans = np.empty((0, 4), np.int64)  # the places of each row's prompt, and of its own tokens
        self.cache: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # by layer, as `attend_token` takes it
        self.seen: dict[int | None, tuple[np.ndarray, int, int]] = {}  # in this step, by window

        def remember(
            number: int, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None
        ) -> Tensor:
            keys, values = torch.empty(2, key.shape[1], self.slots[-1] + new_tokens + COLUMNS, key.shape[2])
            values[:, : len(value)] = value.transpose(0, 1)
            prompt_keys = F.pad(key.float().permute(1, 2, 0), (0, COLUMNS)).contiguous()
            self.cache.append((prompt_keys.numpy(), keys.numpy(), values.numpy()))
            return attend(prompts, query, key, value, causal=True, window=window)

        self.prompt_states = decoder(prompts.ids, prompts.positions, remember, at=prompts.index(lengths.cumsum() - 1))
        self.logits = head(self.prompt_states)[self._start_rows()]

    def advance(self, tokens: Tensor) -> None:
        states = self.prompt_states[:0]
        if len(tokens):
            positions = self.spans[:, 1] - self.spans[:, 0] + self.spans[:, 3] - self.spans[:, 2]
            self.spans[:, 3], self.seen = self.spans[:, 3] + 1, {}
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
        spans, most, total = self.seen.get(window) or self.seen.setdefault(window, _seen(self.spans, window))
        queries, keys, values = (part.float().contiguous().numpy() for part in (query, key, value))
        mixed = np.empty_like(queries)

        def work(some: slice) -> None:
            spare = np.zeros((2, ROWS, max(most, query.shape[2]) + COLUMNS), np.float32)
            attend_token(queries, keys, values, *self.cache[number], spans[some], spare, mixed)

        in_parts(work, len(spans), most=total * query.shape[1] // PAIRS_A_THREAD)
        return torch.from_numpy(mixed).flatten(1)


def _seen(spans: np.ndarray, window: int | None) -> tuple[np.ndarray, int, int]:
    """The spans as `attend_token` takes them, the most tokens that a row sees, and those that all do."""
    start, stop, own_start, own_stop = spans.T
    if window:
        own_start = np.maximum(own_start, own_stop - window)
        start = np.maximum(start, stop - window + own_stop - own_start)
    counts, rows = stop - start + own_stop - own_start, np.arange(len(spans))
    return np.column_stack([start, stop, own_start, own_stop, rows])[start.argsort()], counts.max(), counts.sum()
