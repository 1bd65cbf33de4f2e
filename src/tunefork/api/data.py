"""The commands that show and convert files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.api.arguments import Data, Location, Model, Tokenizer
from tunefork.api.calls import command
from tunefork.data.options import ReadOptions

if TYPE_CHECKING:
    from tunefork.conversion import ConvertResult
    from tunefork.data.peeking import PeekResult


@command
def peek(
    data: Data,
    *,
    text: str | None = None,
    label: str | None = None,
    ids: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    skip_damaged: bool = False,
    config: Location | None = None,
) -> PeekResult:
    """Show how a file is read, and check every row.

    Args:
        data: A file, a glob, a folder of shards, or - for standard input.
    """
    from tunefork.data.peeking import PeekOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    return run(PeekOptions(data, text, label, ids, reading))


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
    from tunefork.conversion import ConvertOptions, run

    reading = ReadOptions(format, encoding, separator, header, sheet, skip_damaged)
    return run(ConvertOptions(data, Path(out), to, shards, tokenizer, model, pack, text, limit, reading))
