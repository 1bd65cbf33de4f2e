"""A table's rows to vectors, a block at a time and in order."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.data.chunks import Chunk
from tunefork.embedding.columns import text_in
from tunefork.models.pairs import PairLayout
from tunefork.models.sentence_encoder import Input, SentenceEncoder

# Rows are sorted by length within a block, and the larger it is, the fewer lengths a forward pass holds.
BLOCK_ROWS, BLOCK_BYTES = 8192, 1 << 24
TOKEN_BLOCK_ROWS = 64  # with a vector for each token, a row can take megabytes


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


@dataclass
class RowEmbedder:
    """Every row gets a vector, also one without text, so that row numbers keep their meaning."""

    encoder: SentenceEncoder
    name: str
    text: str
    pair: tuple[str, PairLayout] | None
    prompt: str
    rows: int = 0
    truncated: int = 0
    empty: int = 0

    def vectors(self, block: Chunk, advance: Callable[[int], None]) -> np.ndarray:
        """[rows, dimension]."""
        return self.encoder.vectors(self._inputs(block), advance).numpy()

    def token_vectors(self, block: Chunk) -> tuple[list[np.ndarray], list[list[str]]]:
        """For each row [tokens, width], and its tokens."""
        inputs, spell = self._inputs(block), self.encoder.loaded.tokenizer.convert_ids_to_tokens
        return [row.numpy() for row in self.encoder.token_vectors(inputs)], [spell(list(one.ids)) for one in inputs]

    def _inputs(self, block: Chunk) -> list[Input]:
        firsts = seconds = [text_in(cell) for cell in _cells(block, self.text)]
        if self.pair is None:
            inputs, cut = self.encoder.inputs(firsts, self.prompt, self.name)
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
