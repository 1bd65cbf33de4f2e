"""The job of `embed`: a vector for each row of a table, or for each of its tokens."""

from collections.abc import Callable, Iterator, Sequence, ValuesView
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tunefork.data.chunks import Chunk, in_chunks
from tunefork.data.columns import find_column
from tunefork.data.examples import make_room
from tunefork.data.formats import format_by_ending
from tunefork.data.formats.arrays import npy_writer
from tunefork.data.objects import detached
from tunefork.data.pairs import PairColumns
from tunefork.data.table import Table
from tunefork.data.values import text_of
from tunefork.data.writing import Location, check_output, check_replaceable, open_writer
from tunefork.embedding import streaming
from tunefork.embedding.streaming import RowEmbedder, token_vector_column, vector_column
from tunefork.models.sentence_encoder import open_encoder
from tunefork.runs.resuming import StreamOptions, resumable, resume_commits
from tunefork.runs.rows import row_progress
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import is_first
from tunefork.runtime.progress import note

VECTOR_COLUMN, TOKEN_COLUMN = "embedding", "token_strings"


class EmbedOptions(StreamOptions):
    text: str | None
    pair: str | None
    pair_layout: str
    prompt: str | None
    pooling: str
    max_length: int | None
    normalize: bool


@dataclass(frozen=True)
class Embedded:
    rows: int
    dimension: int
    pooling: str
    truncated: int
    skipped: int
    out: str | None
    # Where no `out` was named: a float32 array [rows, dimension], or for `tokens` a list of [tokens, dimension].
    output: Any = field(repr=False)


def run(options: EmbedOptions) -> Embedded:
    out, per_token = options.out, options.pooling == "tokens"
    if options.pair is None and options.pair_layout != "auto":
        raise TuneforkError("--pair-layout has no effect without --pair", "Name the second column, or leave it out.")
    table = replace(options, data=_with_empty_texts(options.data)).open_data()
    resume_commits("embed", options, table)
    is_jsonl = out is not None and _check_out(Path(out), table, per_token) == "jsonl"  # Arrow has one type a column
    table.keeps_blanks = out is None or Path(out).suffix.lower() == ".npy"  # only its place ties a vector to its row
    columns = None if options.pair is None else PairColumns.find(table, options.text, options.pair, None)
    first = columns.first if columns else find_column(table, "text", options.text)

    encoder = open_encoder(
        options.model, options.compute(), options.tokenizer, options.pooling, options.max_length, quiet=not table.paths
    )
    second = (columns.second, encoder.pair_layout(options.pair_layout)) if columns else None
    pooling, prompt = "tokens" if per_token else encoder.pooling, encoder.prompt(options.prompt)
    chunks = in_chunks(table.rows(options.limit)) if is_jsonl else table.batches(options.limit)

    def scaled(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12) if options.normalize else vectors

    used = replace(options, pooling=pooling, prompt=prompt, max_length=encoder.length)
    with resumable("embed", used, table, {"model": encoder.module, "tokenizer": encoder.loaded.tokenizer}) as stream:
        if stream.finished:
            return Embedded(**stream.finished)
        with _output(table, out, per_token) as (write, kept), row_progress("Embedding", table) as advance:
            embedder = RowEmbedder(encoder, table.name, first, second, prompt, stream.dispatch, advance)
            embedder.check_reads(table, options.limit)
            for block in streaming.blocks(chunks, streaming.TOKEN_BLOCK_ROWS if per_token else streaming.BLOCK_ROWS):
                vectors: Any
                if per_token:
                    rows, tokens = embedder.token_vectors(block)
                    write(block, vectors := [scaled(row) for row in rows], tokens)
                else:
                    write(block, vectors := scaled(embedder.vectors(block)), [])
        encoder.report_truncated(embedder.truncated, embedder.rows, table.name)
        if empty := embedder.empty:
            note(f"{table.name}: rows with nothing in {first!r}, which get the vector of an empty text: {empty:,}")
        if skipped := table.skipped + table.damaged:
            note(f"{table.name}: blank lines and damaged records, which are no rows and get no vector: {skipped:,}")
        output, saved = None if not kept else kept if per_token else np.concatenate(kept), str(out) if out else None
        result = Embedded(embedder.rows, vectors[0].shape[-1], pooling, embedder.truncated, skipped, saved, output)
        return stream.finish(result)


def _with_empty_texts(data: Any) -> Any:
    """Turn a list of texts into rows, so that an empty text, which a reader would drop, gets a vector too."""
    is_listed = isinstance(data, Sequence | Iterator | ValuesView) or getattr(data, "ndim", None) == 1
    if not is_listed or isinstance(data, str | bytes):
        return data
    if hasattr(data, "notna"):  # pandas has several ways to spell a missing value
        data = data.astype(object).where(data.notna(), None)
    items = list(map(detached, data))
    has_text = any(isinstance(item, str) for item in items)
    if has_text and all(isinstance(item, str | float | None) for item in items):  # a float is most often NaN
        return [{"text": text_of(item)} for item in items]
    return items


def _check_out(out: Path, table: Table, per_token: bool) -> str:
    """Refuse an output that cannot hold the vectors, or return the name of its format."""
    format = "npy" if out.suffix.lower() == ".npy" else getattr(format_by_ending(out), "name", "")
    if format == "npy" and per_token:
        problem = f"{out} cannot hold a vector for each token, since rows differ in length"
        raise TuneforkError(problem, "End the name with .parquet or .jsonl.")
    if format not in ("npy", "parquet", "jsonl"):
        raise TuneforkError(f"cannot write vectors to {out}", "End the name with .npy, .parquet or .jsonl.")
    if format != "npy":
        return check_output(out, inputs=table.paths).name
    check_replaceable(out, inputs=table.paths)
    return format


@contextmanager
def _output(
    table: Table, out: Location | None, per_token: bool
) -> Iterator[tuple[Callable[[Any, Any, Sequence[list[str]]], None], list[Any]]]:
    """Yield a function that takes a block of rows, their vectors and their tokens, and what is kept without `out`."""
    kept: list[Any] = []
    writer: Any = None  # opened by the first block, which tells the dimension
    added = [VECTOR_COLUMN, *[TOKEN_COLUMN] * per_token]
    names: list[str] = []

    def write(block: Any, vectors: Any, tokens: Sequence[list[str]]) -> None:
        nonlocal writer, names
        rows: Chunk
        if out is None:
            kept.extend(vectors if per_token else [vectors])
        elif Path(out).suffix.lower() == ".npy":
            writer = writer or stack.enter_context(npy_writer(Path(out), vectors.shape[1]))
            writer(vectors)
        else:
            names = names or [*make_room(table.columns, added).values(), *added]
            new = [token_vector_column(vectors), pa.array(tokens)] if per_token else [vector_column(vectors)]
            if isinstance(block, list):
                cells = zip(block, *(column.to_pylist() for column in new), strict=True)
                rows = [dict(zip(names, [*row.values(), *more], strict=True)) for row, *more in cells]
            else:
                rows = pa.RecordBatch.from_arrays([*block.columns, *new], names)
            writer = writer or stack.enter_context(open_writer(out, schema=getattr(rows, "schema", None)))
            writer.write(rows)

    with ExitStack() as stack:
        yield write if is_first() else lambda block, vectors, tokens: None, kept
