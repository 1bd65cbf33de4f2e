"""A table's rows to vectors, a block at a time and in order."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.data.chunks import Chunk
from tunefork.data.pairs import text_in
from tunefork.data.table import Table
from tunefork.models.sentence_encoder import Input, SentenceEncoder
from tunefork.models.special_tokens import PairLayout
from tunefork.runs.journal import Dispatch
from tunefork.runtime import processes

# Rows are sorted by length within a block, and the larger it is, the fewer lengths a forward pass holds.
BLOCK_ROWS, BLOCK_BYTES = 8192, 1 << 24
TOKEN_BLOCK_ROWS = 64  # with a vector for each token, a row can take megabytes
BATCHES_AT_ONCE = 192  # about the most that a run loses when it is killed


def blocks(chunks: Iterable[Chunk], most_rows: int) -> Iterator[Chunk]:
    """The chunks are all lists, or all Arrow."""
    held: list[Chunk] = []
    rows = size = 0
    for chunk in chunks:
        for start in range(0, len(chunk), most_rows):
            held.append(chunk[start : start + most_rows])
            rows, size = rows + len(held[-1]), size + _bytes(held[-1])
            if rows >= most_rows or size >= BLOCK_BYTES:
                yield _joined(held)
                held, rows, size = [], 0, 0
    if held:
        yield _joined(held)


def _bytes(chunk: Chunk) -> int:
    if isinstance(chunk, list):
        return sum(sys.getsizeof(cell) for row in chunk for cell in row.values())
    return chunk.nbytes


def _joined(chunks: list[Chunk]) -> Chunk:
    return [row for chunk in chunks for row in chunk] if isinstance(chunks[0], list) else pa.concat_batches(chunks)


def _cells(block: Chunk, column: str) -> list[Any]:
    return [row[column] for row in block] if isinstance(block, list) else block[column].to_pylist()


@dataclass(eq=False)
class RowEmbedder:
    """Every row gets a vector, also one without text, so that row numbers keep their meaning."""

    encoder: SentenceEncoder
    name: str
    text: str
    pair: tuple[str, PairLayout] | None
    prompt: str
    dispatch: Dispatch
    advance: Callable[[int], None]
    rows: int = 0
    truncated: int = 0
    empty: int = 0
    _shown: int = 0  # rows that `advance` has been told of

    def check_reads(self, table: Table, limit: int | None) -> None:
        """Refuse a table that the encoder cannot read, before any of it is embedded."""
        for column in [self.text, *(self.pair or ())[:1]]:
            self.encoder.check_reads((text_in(row[column]) for row in table.rows(limit)), self.name)

    def vectors(self, block: Chunk) -> np.ndarray:
        """[rows, dimension]."""
        return np.array(self._dispatched(self._vectors, self._inputs(block)))

    def token_vectors(self, block: Chunk) -> tuple[list[np.ndarray], list[list[str]]]:
        """For each row [tokens, width], and its tokens."""
        inputs, spell = self._inputs(block), self.encoder.loaded.tokenizer.convert_ids_to_tokens
        found = zip(inputs, self._dispatched(self._flat_token_vectors, inputs), strict=True)
        return [np.array(flat).reshape(len(one.ids), -1) for one, flat in found], [spell(list(n.ids)) for n in inputs]

    def _vectors(self, inputs: Sequence[Input]) -> np.ndarray:
        return self.encoder.vectors(inputs, self._show).numpy()

    def _flat_token_vectors(self, inputs: Sequence[Input]) -> list[np.ndarray]:
        return [row.numpy().ravel() for row in self.encoder.token_vectors(inputs)]

    def _dispatched(self, work: Callable[[Sequence[Input]], Any], inputs: Sequence[Input]) -> list[np.ndarray]:
        most_tokens = BATCHES_AT_ONCE * self.encoder.compute.batch_tokens * processes.count()
        parts = math.ceil(sum(len(one.ids) for one in inputs) / most_tokens)
        size = math.ceil(len(inputs) / parts)
        found: list[np.ndarray] = []
        for start in range(0, len(inputs), size):
            found += self.dispatch(work, inputs[start : start + size])
            self._show(self.rows - len(inputs) + len(found) - self._shown)  # those that were computed elsewhere
        return found

    def _show(self, rows: int) -> None:
        self._shown += rows
        self.advance(rows)

    def _inputs(self, block: Chunk) -> list[Input]:
        firsts = seconds = [text_in(cell) for cell in _cells(block, self.text)]
        if self.pair is None:
            inputs, cut = self.encoder.inputs(firsts, self.prompt, self.name, checked=True)
        else:
            seconds = [text_in(cell) for cell in _cells(block, self.pair[0])]
            inputs, cut = self.encoder.pair_inputs(firsts, seconds, self.pair[1], self.prompt, self.name)
        self.rows, self.truncated = self.rows + len(block), self.truncated + cut
        self.empty += sum(not (first or second) for first, second in zip(firsts, seconds, strict=True))
        return inputs


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def token_vector_column(rows: list[np.ndarray]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, vector_column(np.concatenate(rows)))
