from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, ValuesView
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunefork.api.arguments import Data, InferencePrecision, Location, Model, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.processes import is_first
from tunefork.runtime.progress import note, progress, warn

if TYPE_CHECKING:
    from tunefork.data.table import Table
    from tunefork.embedding.streaming import RowEmbedder

VECTOR_COLUMN, TOKEN_COLUMN = "embedding", "token_strings"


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


@command
def embed(
    data: Data,
    *,
    model: Model,
    out: Location | None = None,
    tokenizer: Tokenizer | None = None,
    pooling: Literal["auto", "mean", "first", "last", "max", "tokens"] = "auto",
    normalize: bool = False,
    pair: str | None = None,
    pair_layout: Literal["auto", "tokenizer", "codebert"] = "auto",
    prompt: str | None = None,
    max_length: int | None = None,
    text: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    device: str = "auto",
    precision: InferencePrecision = "fp32",
    resume: bool = False,
    work_dir: Location | None = None,
    config: Location | None = None,
) -> Embedded:
    """Turn texts, or pairs of a text and its code, into vectors.

    Args:
        data: Texts.
        out: A .npy file for the vectors alone, or a table such as .parquet for each input row plus `embedding`.
        pooling: auto is the model's own, else mean (last for a causal model). tokens gives a vector for each token.
        normalize: Scale the vectors to length 1, where the model does not do so itself.
        pair: A second column, such as code, to encode in one input with the text.
        pair_layout: codebert puts one separator between the two. auto takes it if the model's name has codebert in it.
        prompt: Text to put before each input, or the name of one of the model's prompts.
        max_length: Where inputs are cut, in tokens. By default, the model's own limit.
        resume: Go on where a run that was stopped left off, or give the result of one that finished under --resume.
        work_dir: Where the work so far is kept. By default beside OUT, or without one in the user's cache folder.
    """
    arguments = dict(locals())
    per_token = pooling == "tokens"
    if pair is None and pair_layout != "auto":
        raise TuneforkError("--pair-layout has no effect without --pair", "Name the second column, or leave it out.")

    from tunefork.data.chunks import in_chunks
    from tunefork.data.columns import find_column
    from tunefork.data.reading import open_table

    table = open_table(_with_empty_texts(data), settings(ReadOptions, arguments))
    format = None if out is None else _check_out(Path(out), table, per_token)

    import numpy as np

    from tunefork.embedding.columns import PairColumns

    columns = None if pair is None else PairColumns.find(table, text, pair, None)
    first = columns.first if columns else find_column(table, "text", text)

    from tunefork.api.resuming import resumable
    from tunefork.embedding import streaming
    from tunefork.embedding.opening import open_encoder, pooling_of
    from tunefork.runtime.devices import choose_compute

    encoder = open_encoder(model, choose_compute(device, precision, model), tokenizer, pooling, max_length)
    second = (columns.second, encoder.pair_layout(pair_layout)) if columns else None
    resolved = {
        "pooling": "tokens" if per_token else pooling_of(encoder),
        "prompt": encoder.prompt(prompt),
        "max_length": encoder.length,
    }
    chunks = in_chunks(table.rows(limit)) if format == "jsonl" else table.batches(limit)  # Arrow has one type a column
    blocks = streaming.blocks(chunks, streaming.TOKEN_BLOCK_ROWS if per_token else streaming.BLOCK_ROWS)

    def scaled(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12) if normalize else vectors

    models = {"model": encoder.module, "tokenizer": encoder.loaded.tokenizer}
    with resumable("embed", arguments | resolved, table, models, limit) as run:
        if run.finished:
            return Embedded(**run.finished)
        with _output(table, out, per_token) as (write, kept), progress("Embedding") as advance:
            embedder = streaming.RowEmbedder(
                encoder, table.name, first, second, encoder.prompt(prompt), run.dispatch, advance
            )
            for block in blocks:
                vectors: Any
                if per_token:
                    rows, tokens = embedder.token_vectors(block)
                    write(block, vectors := [scaled(row) for row in rows], tokens)
                else:
                    write(block, vectors := scaled(embedder.vectors(block)), [])
        result = Embedded(
            rows=embedder.rows,
            dimension=vectors[0].shape[-1],
            pooling=str(resolved["pooling"]),
            truncated=embedder.truncated,
            skipped=table.skipped + table.damaged,
            out=None if out is None else str(out),
            output=None if not kept else kept if per_token else np.concatenate(kept),
        )
        _report(embedder, result.skipped)
        return run.finish(result)


def _report(embedder: RowEmbedder, skipped: int) -> None:
    from tunefork.embedding.opening import report_truncated

    name, empty = embedder.name, embedder.empty
    report_truncated(embedder.truncated, embedder.rows, embedder.encoder, name)
    if empty:
        note(f"{name}: rows with nothing in {embedder.text!r}, which get the vector of an empty text: {empty:,}")
    if skipped:
        warn(f"{name}: blank or damaged rows have no vector, so any rows after them move up: {skipped:,}")


def _with_empty_texts(data: Any) -> Any:
    """Readers drop an empty string from a list, but the caller counts on a vector for each."""
    is_listed = isinstance(data, Sequence | Iterator | ValuesView) or getattr(data, "ndim", None) == 1
    if not is_listed or isinstance(data, str | bytes):
        return data
    from tunefork.data.objects import detached
    from tunefork.data.values import text_of

    if hasattr(data, "notna"):  # pandas has several ways to spell a missing value
        data = data.astype(object).where(data.notna(), None)
    items = list(map(detached, data))
    has_text = any(isinstance(item, str) for item in items)
    if has_text and all(isinstance(item, str | float | None) for item in items):  # a float is most often NaN
        return [{"text": text_of(item)} for item in items]
    return items


def _check_out(out: Path, table: Table, per_token: bool) -> str | None:
    """Gives the name of its format, if it is a table."""
    from tunefork.data.formats import format_by_ending
    from tunefork.data.writing import check_output
    from tunefork.runtime.atomic import check_writable

    is_matrix, format = out.suffix.lower() == ".npy", format_by_ending(out)
    if is_matrix and per_token:
        problem = f"{out} cannot hold a vector for each token, since rows differ in length"
        raise TuneforkError(problem, "End the name with .parquet or .jsonl.")
    if not is_matrix and (format is None or format.name not in ("parquet", "jsonl")):
        raise TuneforkError(f"cannot write vectors to {out}", "End the name with .npy, .parquet or .jsonl.")
    if not is_matrix:
        check_output(out, inputs=table.paths)
    elif out.exists() and any(out.samefile(path) for path in table.paths):
        raise TuneforkError(f"{out} is also the input", "The input is never overwritten. Choose another name.")
    check_writable(out)
    return None if is_matrix or format is None else format.name


@contextmanager
def _output(
    table: Table, out: Location | None, per_token: bool
) -> Iterator[tuple[Callable[[Any, Any, Sequence[list[str]]], None], list[Any]]]:
    """Yield a function that takes a block of rows, their vectors and their tokens, and what is kept without `out`."""
    import pyarrow as pa

    from tunefork.data.chunks import Chunk
    from tunefork.data.examples import make_room
    from tunefork.data.npy import npy_writer
    from tunefork.data.writing import open_writer
    from tunefork.embedding.streaming import token_vector_column, vector_column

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
