from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.api.arguments import Data, Location, Model, Tokenizer
from tunefork.api.calls import command, settings
from tunefork.data.options import ReadOptions
from tunefork.runtime.errors import TuneforkError


@dataclass(frozen=True)
class ConvertResult:
    rows: int
    columns: list[str]
    files: list[str]
    format: str
    skipped: int
    damaged: int
    tokens: int | None


@command
def convert(
    data: Data,
    out: Location,
    *,
    to: str | None = None,
    shards: int | None = None,
    tokenizer: Tokenizer | None = None,
    model: Model | None = None,
    pack: int | None = None,
    text: str | None = None,
    limit: int | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    config: Location | None = None,
) -> ConvertResult:
    """Write rows in another format, or as token ids.

    Args:
        data: A file, a glob, a folder of shards, or - for standard input.
        out: The file to write: .csv, .tsv, .jsonl, .json, .parquet, .xlsx, .txt or .tfrecord. Add .gz to compress.
        to: The format of OUT, whatever its ending.
        shards: Split the rows, in order, over this many files.
        tokenizer: A Hub name or a folder. Its token ids take the place of the text, in the column input_ids.
        model: The model that the ids are for, where the folder of --tokenizer holds only a vocabulary.
        pack: Join the texts and cut them into rows of this many tokens.
        text: The text column, for --tokenizer or for a .txt file, by name or position from 1.
        format: The format of OUT if its ending names none, and otherwise of DATA.
    """
    from tunefork.data.chunks import text_schema
    from tunefork.data.columns import find_column
    from tunefork.data.reading import open_table
    from tunefork.data.tokenizing import Tokenizing
    from tunefork.data.writing import check_output, open_writer
    from tunefork.runtime.progress import progress

    if pack is not None and tokenizer is None:
        raise TuneforkError("--pack needs --tokenizer", "Rows are packed by their tokens.")
    if model is not None and tokenizer is None:
        raise TuneforkError("--model needs --tokenizer", "It only tells which kind of tokenizer that is.")
    if to is None and format is not None and _describes_output(format, data, Path(out)):
        to, format = format, None
    written = check_output(out, to, shards=shards, lossless=True)
    if text is not None and tokenizer is None and written.name != "text":
        raise TuneforkError("--text is for --tokenizer, or for writing a .txt file", "Other formats keep every column.")
    table = open_table(data, settings(ReadOptions, locals()))
    lossless = limit is None and tokenizer is None and written.name != "text"
    check_output(out, to, table.paths, shards=shards, lossless=lossless)

    chunks, schema, tokenizing = table.chunks(limit), table.schema, None
    if tokenizer is not None:
        from tunefork.models.special_tokens import Frame

        column, loaded = find_column(table, "text", text), _load_tokenizer(tokenizer, model)
        frame = Frame.of(loaded)
        tokenizing = Tokenizing(loaded, frame.opening, frame.closing, column, pack)
        chunks, schema = tokenizing.apply(chunks), tokenizing.schema(table.schema)
    elif text is not None:
        schema = text_schema([find_column(table, "text", text)])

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


def _load_tokenizer(source: Tokenizer, model: Model | None) -> Any:
    from tunefork.models.loading import load_config, load_tokenizer

    config = None if model is None else load_config(model)
    try:
        return load_tokenizer(source, config)
    except TuneforkError as error:
        folder = Path(source) if isinstance(source, str | os.PathLike) else None
        if model is None and folder and any([*folder.glob("*.model"), *folder.glob("vocab.*")]):
            raise TuneforkError(
                f"{source} does not say which tokenizer reads its vocabulary",
                "The same file gives other ids for CamemBERT than for XLM-R, for example.",
                "Name the model that the ids are for with --model.",
            ) from error
        raise


def _describes_output(format: str, data: Data, out: Path) -> bool:
    """--format is for the file whose name does not tell. It may also just repeat the ending of OUT."""
    from tunefork.data.formats import format_by_ending, format_named

    named, of_output = format_named(format), format_by_ending(out)
    of_input = format_by_ending(Path(data)) if isinstance(data, str | Path) and Path(data).name else None
    input_tells = not named.is_text or (of_input is not None and of_input.name != "text")
    return of_output is None or (named is of_output and input_tells and named.name != "text")
