"""Batches without padding: the tokens of all rows in one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor

Ids = Sequence[int]
BRANCH_TOKENS = 192  # in one call of attention, whose work grows with their square
MOST_PADDED = 4  # times the real tokens; one long row among many short ones must not fill the memory


@dataclass(frozen=True)
class Packed:
    """Rows of token ids, end to end. Rows may share their first tokens, which are then stored and computed once."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each row
    lengths: list[int]  # [rows]
    types: Tensor | None = None  # [tokens]
    shared: Tensor | None = None  # `grid`, where rows share tokens
    trees: Sequence[tuple[int, list[int]]] = ()  # there: the length of each shared stem, and those of its branches

    @cached_property
    def starts(self) -> Tensor:
        """[rows]: where each row's first token is."""
        if self.shared is not None:
            return self.shared[:, 0]
        return self.index(np.cumsum([0, *self.lengths[:-1]]))

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """(rows, length) of each run of neighbouring rows of one length."""
        return [(len(list(rows)), length) for length, rows in groupby(self.lengths)]

    @cached_property
    def real(self) -> Tensor:
        """[rows, longest]: true where `grid` holds a token and not padding."""
        return torch.arange(max(self.lengths), device=self.ids.device) < self.index(self.lengths)[:, None]

    @cached_property
    def grid(self) -> Tensor:
        """[rows, longest]: where each token of each row is. Indexing with it pads the rows on the right."""
        if self.shared is not None:
            return self.shared
        return (self.starts[:, None] + torch.arange(max(self.lengths), device=self.ids.device)) * self.real

    @cached_property
    def cells(self) -> Tensor:
        """[tokens]: a place of each token in the flattened `grid`. Indexing with it packs padded rows again."""
        return self._cells(self.grid, self.real)

    @cached_property
    def tight_grids(self) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """`grid` and `real` in as few parts as `MOST_PADDED` allows, and `cells` for those parts joined."""
        lengths = np.array(self.lengths)
        if len(lengths) * lengths.max() <= MOST_PADDED * lengths.sum():
            return [(self.grid, self.real)], self.cells
        waiting, parts = np.argsort(-lengths, kind="stable"), []
        while len(waiting):
            longest = int(lengths[waiting[0]])
            count = np.count_nonzero(np.cumsum(MOST_PADDED * lengths[waiting] - longest) >= 0)
            rows, waiting = self.index(waiting[:count]), waiting[count:]
            parts.append((self.grid[rows, :longest], self.real[rows, :longest]))
        grid, real = (torch.cat([one.flatten() for one in some]) for some in zip(*parts, strict=True))
        return parts, self._cells(grid, real)

    @cached_property
    def segments(self) -> list[tuple[int, Tensor | None]]:
        """Where rows share tokens: the size of each stem, and of each few branches that follow it.

        Branches come with a mask [their tokens, the stem's and theirs] of what each token attends to.
        """
        found: list[tuple[int, Tensor | None]] = []
        for stem, branches in self.trees:
            found.append((stem, None))
            starts = np.cumsum([0, *branches[:-1]]) // BRANCH_TOKENS
            for some in np.split(np.array(branches), np.flatnonzero(np.diff(starts)) + 1):
                if len(owners := np.repeat(np.arange(len(some)), some)):
                    seen = np.pad(np.tril(owners[:, None] == owners), ((0, 0), (stem, 0)), constant_values=True)
                    found.append((len(owners), torch.from_numpy(seen).to(self.ids.device)))
        return found

    def index(self, values: Sequence[int] | np.ndarray) -> Tensor:
        return as_index(values, self.ids.device)

    def _cells(self, grid: Tensor, real: Tensor) -> Tensor:
        first_uses = np.unique(grid[real].cpu().numpy(), return_index=True)[1]
        return real.flatten().nonzero().squeeze(1)[self.index(first_uses)]


def as_index(values: Sequence[int] | np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


def padded(rows: Sequence[Ids], device: torch.device) -> Tensor:
    """[rows, longest], each row filled up on the right with its own first value."""
    grid = np.empty((len(rows), max(map(len, rows))), dtype=np.int64)
    for cells, row in zip(grid, rows, strict=True):
        cells[: len(row)], cells[len(row) :] = row, row[0]
    return as_index(grid, device)


def pack(rows: Sequence[Ids], device: torch.device, types: Sequence[Ids | None] | None = None) -> Packed:
    """Pack rows, none of them empty, in their order. Attention is quickest when equal lengths are neighbours."""
    lengths = [len(row) for row in rows]
    positions = np.arange(sum(lengths)) - np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
    filled = (one or [0] * length for one, length in zip(types or (), lengths, strict=False))
    return Packed(
        as_index(list(chain.from_iterable(rows)), device),
        as_index(positions, device),
        lengths,
        as_index(list(chain.from_iterable(filled)), device) if any(types or ()) else None,
    )


def pack_continuations(
    prompts: Sequence[Ids], continuations: Sequence[Sequence[Ids]], device: torch.device
) -> tuple[Packed, Tensor]:
    """Pack each prompt once for all its continuations, for a causal model.

    Also returns, for every continuation token in order, the position whose state predicts it.
    """
    ids: list[int] = []
    positions: list[int] = []
    rows: list[list[int]] = []
    predictors: list[int] = []

    def append(tokens: Ids, first_position: int) -> range:
        ids.extend(tokens)
        positions.extend(range(first_position, first_position + len(tokens)))
        return range(len(ids) - len(tokens), len(ids))

    for prompt, group in zip(prompts, continuations, strict=True):
        stem = append(prompt, 0)
        for continuation in group:
            branch = append(continuation[:-1], len(prompt))  # the last token predicts nothing
            rows.append([*stem, *branch])
            predictors += [stem[-1], *branch]
    lengths = [len(row) for row in rows]
    shared = padded(rows, device) if len(rows) > len(prompts) else None
    trees = [(len(one), [len(row) - 1 for row in group]) for one, group in zip(prompts, continuations, strict=True)]
    batch = Packed(as_index(ids, device), as_index(positions, device), lengths, shared=shared, trees=trees)
    return batch, as_index(predictors, device)


def batches_by_length(lengths: Sequence[int], most_tokens: int, most_rows: int | None = None) -> Iterator[list[int]]:
    """Row numbers, longest rows first, in batches within both limits. A row over `most_tokens` goes alone."""
    batch: list[int] = []
    tokens = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if batch and (tokens + lengths[row] > most_tokens or len(batch) == most_rows):
            yield batch
            batch, tokens = [], 0
        batch.append(row)
        tokens += lengths[row]
    if batch:
        yield batch
