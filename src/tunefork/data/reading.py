"""The one reader: any source to a `Table`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from tunefork.data.archives import archive_of
from tunefork.data.columns import name_key
from tunefork.data.files import Found, find_files, keep_stream, name_of
from tunefork.data.formats import EXPORTS, FORMATS, export_named, format_named, format_of
from tunefork.data.formats.base import Format
from tunefork.data.formats.delimited import CSV, TSV
from tunefork.data.formats.documents import DOCUMENTS
from tunefork.data.formats.excel import sheet_names
from tunefork.data.formats.json import JSON_LINES
from tunefork.data.formats.lines import PLAIN_TEXT
from tunefork.data.formats.markdown import MARKDOWN
from tunefork.data.formats.records import TFRECORD, RecordOptions
from tunefork.data.objects import detached, object_chunks
from tunefork.data.opened import OpenedTable
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Findings, Part, Table
from tunefork.runtime.errors import TuneforkError, flag, listing
from tunefork.runtime.progress import note

_PROBED_FILES = 20


def read_batches(
    path: Any,
    *,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    skip_damaged: bool = False,
    schema: Mapping[str, Any] | None = None,
    raw: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Read a file, a glob or a folder of shards as a stream of Arrow batches that share one schema.

    The last three options are for TFRecord. `schema` picks features and gives their types and shapes, as in
    `{"i": "int64", "ids": "int64[]"}`. `raw` gives each record's bytes, in the column `record`.
    """
    if raw or schema is not None:
        format = format or TFRECORD.name
        if format_named(format) is not TFRECORD:
            raise TuneforkError(f"schema and raw are for TFRecord, but the format is {format!r}", "Leave them out.")
    options = RecordOptions(format, encoding, separator, header, sheet, skip_damaged, schema, raw)
    return open_table(path, options).batches()


def open_table(source: Any, options: ReadOptions = ReadOptions()) -> OpenedTable:  # noqa: B008 - it is frozen
    """Open a path, a glob, a folder, `-` or rows in memory. What is assumed about a file goes to standard error."""
    if isinstance(source, str | os.PathLike):
        if source == "-":
            return _open_files("standard input", Found([], [{}]), options)
        return _open_files(os.fspath(source), find_files(source), options)
    if isinstance(source, list | tuple) and source and all(isinstance(item, os.PathLike) for item in source):
        each = [find_files(item) for item in source]
        files, cells = [file for one in each for file in one.files], [row for one in each for row in one.cells]
        found = Found(files, cells, all(one.are_documents for one in each), all(one.is_folder for one in each))
        return _open_files(f"{name_of(files[0])} and the files after it", found, options)
    rows = list(map(detached, source)) if isinstance(source, Iterator) else source
    part = Part.surveyed(lambda tally: object_chunks(rows, tally))
    if not part.has_rows:
        raise TuneforkError("the data has no rows", "Give at least one row that is not empty.")
    return OpenedTable("the data", [], [part], Findings())


def open_training_table(source: Any, options: ReadOptions) -> OpenedTable:
    """Open the rows to train on. Of several splits, those are the training split."""
    if isinstance(source, str | os.PathLike) and source != "-":
        table = _open_files(os.fspath(source), find_files(source, to_train=True), options)
    elif isinstance(source, Mapping) and hasattr(source.get("train"), "with_format"):
        note("the data: took the split 'train'.")
        table = open_table(source["train"], options)
    else:
        table = open_table(source, options)
    table.is_trained_on = True
    return table


def open_eval_table(source: Any, options: ReadOptions) -> Table:
    """Open --eval as DATA is read, except that --sheet does not apply to a workbook that has only one."""
    is_file = options.sheet is not None and isinstance(source, str | os.PathLike)
    return open_table(
        source, replace(options, sheet=None) if is_file and len(sheet_names(Path(source))) == 1 else options
    )


def _open_files(name: str, found: Found, options: ReadOptions) -> OpenedTable:
    export, findings = export_named(options.format), Findings()
    if export:
        options = replace(options, format=None)
    elif found.are_documents and not (options.format or options.separator or options.header):
        options = replace(options, format=_format_of_documents(name, found, findings))
    files = [path if path.is_file() else keep_stream(path) for path in found.files] or [keep_stream(None)]
    are_rows = options.format == DOCUMENTS.name
    sources = [Source(file, options, findings) for file in files if file.stat().st_size or are_rows]
    if not sources:
        raise TuneforkError(f"{name} is empty", "Check the step that made it.")
    format = _common_format(name, sources)
    findings.format = format.name
    cells = dict(zip(files, found.cells, strict=True))
    if format.read_shards and not any(found.cells):
        parts = [format.read_shards(sources)]
    else:
        parts = [format.read(source).with_cells(cells[source.path]) for source in sources]
    if not any(part.has_rows for part in parts):
        names = parts[0].schema.names if findings.header else []
        only_header = f"It holds only the column names {listing(names)}. If they are data, give --no-header."
        raise TuneforkError(f"{name} has no rows", only_header if names else "It is empty, or has only empty rows.")
    for option in ("encoding", "separator", "header", "sheet"):
        if getattr(options, option) is not None and getattr(findings, option) is None:
            findings.note(name, f"{flag(option)} does not apply to the format {format.name}.")
    parts = _spelled_alike(parts)
    _check_columns_agree(name, {source.name: part for source, part in zip(sources, parts, strict=False)}, findings)
    filled = [part for part in parts if part.has_rows]
    if not (export or options.format):
        export = next((export for export in EXPORTS if export.recognises(filled[0], sources)), None)
    if export:
        findings.note(name, f"read as an export of {export.name}. For the rows as saved, give --format {format.name}.")
        parts, findings.format = [export.read(filled, sources[0])], export.name
    paths = list(dict.fromkeys(archive_of(path) or path for path in found.files))
    findings.takes_folders = format is DOCUMENTS or any(found.cells) or any(map(archive_of, found.files))
    return OpenedTable(name, paths, parts, findings)


def _format_of_documents(name: str, found: Found, findings: Findings) -> str | None:
    """Choose `documents` for files in label folders, unless they hold tables or a glob picks them for their lines."""
    # Their shape shows in any encoding, and a guess of the right one would be told to the user.
    probes = [Source(file, ReadOptions(encoding="latin-1"), Findings()) for file in found.files if file.stat().st_size]
    tables = [format for format in FORMATS if not format.is_text or format in (JSON_LINES, TSV, CSV)]
    if probes and any(all(format.recognises(probe) for probe in probes[:_PROBED_FILES]) for format in tables):
        return None
    if not found.is_folder and any(sum(bool(line.strip()) for line in probe.sample) > 1 for probe in probes):
        findings.note(name, "for one row a file, labelled by its folder, give --format documents.")
        return None
    findings.note(name, "read each file as one row, labelled by its folder. For a row a line, give --format text.")
    return DOCUMENTS.name


def _common_format(name: str, sources: list[Source]) -> Format:
    formats = {format_of(source): source for source in sources}
    if formats.keys() == {MARKDOWN, PLAIN_TEXT}:  # documents, of which some are mostly a table
        return PLAIN_TEXT
    if len(formats) > 1:
        raise TuneforkError(
            f"the files of {name} are in different formats",
            "; ".join(f"{source.name} is {format.name}" for format, source in formats.items()) + ".",
            'Pick files of one kind with a glob such as "*.csv", or give --format.',
        )
    return next(iter(formats))


def _spelled_alike(parts: list[Part]) -> list[Part]:
    """`Text` in one file and `text` in another are one column, unless some file has both."""
    if any(len(set(map(name_key, part.schema.names))) < len(part.schema.names) for part in parts):
        return parts
    first = {name_key(name): name for part in reversed(parts) for name in part.schema.names}
    return [part.renamed({name: first[name_key(name)] for name in part.schema.names}) for part in parts]


def _check_columns_agree(table: str, parts: Mapping[str, Part], findings: Findings) -> None:
    """Files may lack some of each other's columns. One that shares no more than half of its own is another table."""
    columns = {name: part.schema.names for name, part in parts.items() if part.has_rows}
    widest = max(columns, key=lambda name: len(columns[name]))
    for name, names in columns.items():
        if len(set(names)) < len(names):
            raise TuneforkError(f"{name} has columns of the same name: {listing(names)}", "Rename one.")
        if len({*names} & {*columns[widest]}) <= len(names) / 2:
            raise TuneforkError(
                f"{name} and {widest} have different columns",
                f"The first has {listing(names)}; the second has {listing(columns[widest])}.",
                "Pick the files of one table with a glob, or give the columns the same names.",
            )
    anywhere = dict.fromkeys(column for names in columns.values() for column in names)
    everywhere = set(anywhere).intersection(*columns.values())
    if partial := [column for column in anywhere if column not in everywhere]:
        findings.note(table, f"some files lack {listing(partial, most=4)}. Those cells are left empty.")
