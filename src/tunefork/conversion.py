"""The `convert` job: rows to another format, or to token ids. It lies above `models/`, which loads tokenizers."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from tunefork.data.chunks import Chunk, Row, as_rows, in_chunks, text_schema
from tunefork.data.columns import IDS, find_column
from tunefork.data.declared import declaring
from tunefork.data.formats import export_named, format_by_ending, format_named
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.table import Table
from tunefork.data.token_ids import COMPANIONS
from tunefork.data.values import text_of
from tunefork.data.writing import check_output, open_writer
from tunefork.models.tokenizing import token_ids
from tunefork.runtime.errors import TuneforkError, counted
from tunefork.runtime.options import Options
from tunefork.runtime.progress import note, progress


class ConvertOptions(Options):
    data: Any
    out: Path
    to: str | None
    shards: int | None
    tokenizer: Any
    model: Any
    pack: int | None
    text: str | None
    limit: int | None
    reading: ReadOptions

    def __post_init__(self) -> None:
        if self.pack is not None and self.tokenizer is None:
            raise TuneforkError("--pack needs --tokenizer", "Rows are packed by their tokens.")
        if self.model is not None and self.tokenizer is None:
            raise TuneforkError("--model needs --tokenizer", "It only tells which kind of tokenizer that is.")


@dataclass(frozen=True)
class ConvertResult:
    rows: int
    columns: list[str]
    files: list[str]
    format: str
    skipped: int
    damaged: int
    tokens: int | None


def run(options: ConvertOptions) -> ConvertResult:
    out, to, shards, reading = options.out, options.to, options.shards, options.reading
    if to is None and reading.format is not None and _describes_output(reading.format, options.data, out):
        to, reading = reading.format, replace(reading, format=None)
    written = check_output(out, to, shards=shards, lossless=True)  # the inputs are not known yet
    keeps_columns = options.tokenizer is None and written.name != "text"
    if options.text is not None and keeps_columns:
        raise TuneforkError("--text is for --tokenizer, or for writing a .txt file", "Other formats keep every column.")
    table = open_table(options.data, reading)

    chunks, schema, tokenizing = table.chunks(options.limit), table.schema, None
    labels = [] if written.name == "text" or options.pack else _annotated_sets(table)
    if labels:
        chunks = _with_labels(chunks, labels, out)
    if options.tokenizer is not None:
        column = find_column(table, "text", options.text)
        tokenizing = _Tokenizing(_load_tokenizer(options), column, options.pack)
        chunks, schema = tokenizing.apply(chunks), declaring(tokenizing.schema(table.schema), table.declared)
    elif options.text is not None:
        schema = text_schema([find_column(table, "text", options.text)])

    lossless = keeps_columns and options.limit is None and not labels
    with (
        open_writer(out, to, table.paths, shards=shards, schema=schema, lossless=lossless) as writer,
        progress("Converting") as advance,
    ):
        for chunk in chunks:
            writer.write(chunk)
            advance(len(chunk))
    return ConvertResult(
        rows=writer.rows,
        columns=schema.names,
        files=[str(path) for path in writer.paths],
        format=written.name,
        skipped=table.skipped + (tokenizing.skipped if tokenizing else 0),
        damaged=table.damaged,
        tokens=tokenizing.tokens if tokenizing else None,
    )


def _annotated_sets(table: Table) -> list[str]:
    """The label columns of a labelling tool's export, if a text may have several labels. Otherwise there are none."""
    if table.findings.annotated is None:
        return []
    lists = [field.name for field in table.schema if pa.types.is_list(field.type)]
    labels = table.findings.annotated or lists
    return labels if {*labels} & {*lists} else []


def _with_labels(chunks: Iterable[Chunk], labels: list[str], out: Path) -> Iterator[Chunk]:
    """The rows that were annotated. Outside an export, an empty cell among lists says that no label applies."""
    left_out = 0
    for chunk in chunks:
        yield (rows := [row for row in as_rows(chunk) if any(row.get(column) is not None for column in labels)])
        left_out += len(chunk) - len(rows)
    if left_out:
        note(
            f"{out}: left out {counted(left_out, 'row')} without an annotation, since an empty cell would say that no "
            "label applies. To classify those texts, give the export itself."
        )


class _Tokenizing:
    """Texts to token ids: a row for each, or packed to one length. Each row has the special tokens of one text."""

    def __init__(self, tokenizer: Any, column: str, pack: int | None) -> None:
        from tunefork.models.special_tokens import Frame

        self.tokenizer, self.column, self.pack = tokenizer, column, pack
        frame = Frame.of(tokenizer)
        self.opening, self.closing = frame.opening, frame.closing
        # Ids that the input already has, with their mask, came from some other tokenizer.
        self.replaced = {column, IDS, *COMPANIONS}
        self.tokens = self.skipped = 0
        around = len(self.opening) + len(self.closing)
        if pack is not None and pack <= around:
            raise TuneforkError(f"--pack is {pack}", f"It must be above {around}, the special tokens in each row.")

    def schema(self, given: pa.Schema) -> pa.Schema:
        kept = [] if self.pack else [field for field in given if field.name not in self.replaced]
        return pa.schema([pa.field(IDS, pa.list_(pa.int64())), *kept])

    def apply(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        encoded = self._encoded(chunks)
        if self.pack:
            return in_chunks(self._row(ids) for ids in self._packed((ids for ids, _ in encoded), self.pack))
        return in_chunks(
            self._row(ids) | {name: value for name, value in row.items() if name not in self.replaced}
            for ids, row in encoded
        )

    def _row(self, ids: Sequence[int]) -> Row:
        ids = [*self.opening, *ids, *self.closing]
        self.tokens += len(ids)
        return {IDS: ids}

    def _encoded(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Sequence[int], Row]]:
        for chunk in chunks:
            rows = [row for row in as_rows(chunk) if text_of(row.get(self.column)).strip()]
            self.skipped += len(chunk) - len(rows)
            if rows:
                texts = [text_of(row[self.column]) for row in rows]
                yield from zip(token_ids(self.tokenizer, texts), rows, strict=True)

    def _packed(self, texts: Iterable[Sequence[int]], length: int) -> Iterator[Sequence[int]]:
        room = length - len(self.opening) - len(self.closing)
        ends = (self.tokenizer.sep_token_id, self.tokenizer.eos_token_id)
        between = self.closing[-1:] or [token for token in ends if token is not None][-1:]
        pending = array("i")
        for ids in texts:
            pending.extend(chain(between if pending or (not self.closing and self.tokens) else (), ids))
            whole = len(pending) - len(pending) % room
            yield from (pending[start : start + room] for start in range(0, whole, room))
            del pending[:whole]
        if pending and not self.tokens:
            raise TuneforkError(
                f"the texts have {len(pending):,} tokens in all, too few for one row of {length:,}",
                "Give a smaller --pack, or leave it out.",
            )
        if pending:
            note(f"left out the last {len(pending):,} tokens, which do not fill a row of {length:,}.")


def _load_tokenizer(options: ConvertOptions) -> Any:
    # Imported here, since a plain conversion should not wait for PyTorch.
    from tunefork.models.loading import load_config, load_tokenizer

    source, config = options.tokenizer, None if options.model is None else load_config(options.model)
    try:
        return load_tokenizer(source, config)
    except TuneforkError as error:
        folder = Path(source) if isinstance(source, str | os.PathLike) else None
        if config is None and folder and any([*folder.glob("*.model"), *folder.glob("vocab.*")]):
            raise TuneforkError(
                f"{source} does not say which tokenizer reads its vocabulary",
                "The same file gives other ids for CamemBERT than for XLM-R, for example.",
                "Name the model that the ids are for with --model.",
            ) from error
        raise


def _describes_output(format: str, data: Any, out: Path) -> bool:
    """Whether --format names the format of OUT: its ending names none, or the same one while DATA needs no help."""
    if export_named(format):
        return False
    named, of_output = format_named(format), format_by_ending(out)
    of_input = format_by_ending(Path(data)) if isinstance(data, str | Path) and Path(data).name else None
    input_tells = not named.is_text or (of_input is not None and of_input.name != "text")
    return of_output is None or (named is of_output and input_tells and named.name != "text" and named is not of_input)
