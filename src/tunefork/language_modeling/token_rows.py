"""Rows of token ids, and how some are held out. Flat arrays take 4 bytes a token, where lists take about 36."""

import copy
import hashlib
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from tunefork.models.packing import Ids
from tunefork.runtime.progress import warn

HELD_OUT_SHARE, FEW_ROWS, MOST_ROWS, MOST_TOKENS = 0.05, 64, 1024, 65_536


class TokenRows(Sequence[list[int]]):
    def __init__(self) -> None:
        self._ids, self._types = array("i"), array("H")  # types reach only as far as the last row that has any
        self._starts, self._stops, self._keys = array("q"), array("q"), array("Q")

    def append(self, ids: Ids, types: Ids | None = None) -> None:
        start, row = len(self._ids), array("i", ids)
        self._ids.extend(row)
        if types:
            self._types.frombytes(bytes(self._types.itemsize * (start - len(self._types))))
            self._types.extend(types)
        self._starts.append(start)
        self._stops.append(len(self._ids))
        self._keys.append(int.from_bytes(hashlib.blake2b(row, digest_size=8).digest(), "little"))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: Any) -> Any:
        return self._ids[self._starts[row] : self._stops[row]].tolist()

    def types(self, row: int) -> list[int] | None:
        types = self._types[self._starts[row] : self._stops[row]]
        return types.tolist() if any(types) else None

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self._stops) - np.asarray(self._starts)

    @property
    def keys(self) -> np.ndarray:
        """[rows]: a number that is the same for copies of a row."""
        return np.array(self._keys)

    def select(self, rows: np.ndarray) -> "TokenRows":
        """Some of the rows, by number or by a mask. The tokens are shared."""
        chosen = copy.copy(self)
        chosen._starts, chosen._stops, chosen._keys = (
            array(values.typecode, np.asarray(values)[rows].tobytes())
            for values in (self._starts, self._stops, self._keys)
        )
        return chosen

    def digest(self) -> str:
        """A checksum of all the tokens and their types."""
        summary = hashlib.sha256(self._keys)
        summary.update(self._types)
        return summary.hexdigest()[:16]


def hold_out(rows: TokenRows, visits: int, seed: int) -> tuple[TokenRows, TokenRows]:
    """Return the rows to train on and those to measure on. No copy of a held-out row is trained on.

    A short run on a large file makes few `visits` to rows, and should not spend its time on measuring.
    """
    keys = rows.keys
    distinct = rows.select(np.unique(keys, return_index=True)[1])
    if not (count := int(HELD_OUT_SHARE * len(distinct))):
        warn("there are too few different rows to hold any out, so perplexity is measured on training rows")
        return rows, sample(distinct, seed)
    held = sample(distinct, seed, min(count, max(FEW_ROWS, int(HELD_OUT_SHARE * visits)), MOST_ROWS))
    return rows.select(~np.isin(keys, held.keys)), held


def sample(rows: TokenRows, seed: int, most_rows: int = MOST_ROWS) -> TokenRows:
    """Draw as many rows as are quick to measure on, and at least one."""
    drawn = np.random.default_rng(seed).choice(len(rows), min(most_rows, len(rows)), replace=False)
    return rows.select(drawn[: max(1, int((rows.lengths[drawn].cumsum() <= MOST_TOKENS).sum()))])
