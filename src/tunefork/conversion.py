"""The `convert` job: rows to another format, or to token ids. It lies above `models/`, which loads tokenizers."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.data.chunks import text_schema
from tunefork.data.columns import find_column
from tunefork.data.formats import format_by_ending, format_named
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.data.tokenizing import Tokenizing
from tunefork.data.writing import check_output, open_writer
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.options import Options
from tunefork.runtime.progress import progress


@dataclass(frozen=True)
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
    if options.tokenizer is not None:
        tokenizing = _tokenizing(options, find_column(table, "text", options.text))
        chunks, schema = tokenizing.apply(chunks), tokenizing.schema(table.schema)
    elif options.text is not None:
        schema = text_schema([find_column(table, "text", options.text)])

    lossless = keeps_columns and options.limit is None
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


def _tokenizing(options: ConvertOptions, column: str) -> Tokenizing:
    # Imported here, since a plain conversion should not wait for PyTorch.
    from tunefork.models.loading import load_config, load_tokenizer
    from tunefork.models.special_tokens import Frame

    source, config = options.tokenizer, None if options.model is None else load_config(options.model)
    try:
        tokenizer = load_tokenizer(source, config)
    except TuneforkError as error:
        folder = Path(source) if isinstance(source, str | os.PathLike) else None
        if config is None and folder and any([*folder.glob("*.model"), *folder.glob("vocab.*")]):
            raise TuneforkError(
                f"{source} does not say which tokenizer reads its vocabulary",
                "The same file gives other ids for CamemBERT than for XLM-R, for example.",
                "Name the model that the ids are for with --model.",
            ) from error
        raise
    frame = Frame.of(tokenizer)
    return Tokenizing(tokenizer, frame.opening, frame.closing, column, options.pack)


def _describes_output(format: str, data: Any, out: Path) -> bool:
    """Whether --format names the format of OUT: its ending names none, or the same one while DATA needs no help."""
    named, of_output = format_named(format), format_by_ending(out)
    of_input = format_by_ending(Path(data)) if isinstance(data, str | Path) and Path(data).name else None
    input_tells = not named.is_text or (of_input is not None and of_input.name != "text")
    return of_output is None or (named is of_output and input_tells and named.name != "text")
