"""The file formats. A new one is a module here, and a line in `FORMATS`."""

from pathlib import Path

from tunefork.data.columns import name_key
from tunefork.data.files import ending_of
from tunefork.data.formats import (
    arrays,
    delimited,
    doccano,
    documents,
    excel,
    json,
    label_studio,
    lines,
    markdown,
    parquet,
    rasa,
    records,
)
from tunefork.data.formats.annotations import Export
from tunefork.data.formats.base import Format
from tunefork.data.formats.verbatim import are_marked_lines
from tunefork.data.source import Source
from tunefork.runtime.errors import TuneforkError, listing

# In the order in which they are asked whether they recognise a file.
FORMATS = (
    records.TFRECORD,
    parquet.PARQUET,
    parquet.ARROW,
    excel.EXCEL,
    arrays.NUMPY,
    arrays.PICKLE,
    json.JSON_LINES,
    json.JSON,
    rasa.RASA,
    markdown.MARKDOWN,
    lines.LABELLED,
    delimited.TSV,
    delimited.CSV,
    lines.PLAIN_TEXT,
    documents.DOCUMENTS,
)
# Kinds of rows that come in several of those formats. --format takes their names too.
EXPORTS = (label_studio.LABEL_STUDIO, doccano.DOCCANO)


def format_named(name: str) -> Format:
    """A format goes by its name, or by any of its endings."""
    key = name.lower().lstrip(".")
    for format in FORMATS:
        if key == format.name or f".{key}" in format.endings:
            return format
    raise TuneforkError(f"unknown format {name!r}", f"The formats are {listing(format_names(), most=30)}.")


def export_named(name: str | None) -> Export | None:
    return next((export for export in EXPORTS if name_key(export.name) == name_key(name)), None)


def format_names() -> list[str]:
    return [format.name for format in FORMATS] + [export.name for export in EXPORTS]


def format_by_ending(path: Path) -> Format | None:
    return next((format for format in FORMATS if ending_of(path) in format.endings), None)


def format_of(source: Source) -> Format:
    """What the user said; else a binary format's signature; else the ending; else what the text looks like."""
    if source.options.format:
        return format_named(source.options.format)
    if binary := next((format for format in FORMATS if not format.is_text and format.recognises(source)), None):
        return binary
    by_ending = format_by_ending(source.path)
    # All kinds of things are saved as .txt, and many programs export delimited text as .xls.
    may_be_any_text = ending_of(source.path) == ".txt" or (
        ending_of(source.path) == ".xls" and b"<" not in source.start[:8]
    )
    if by_ending and not may_be_any_text:
        return by_ending
    if are_marked_lines(source):
        return lines.PLAIN_TEXT
    if source.options.separator is not None or source.options.header:
        return delimited.CSV
    found = next(format for format in FORMATS if format.is_text and format.recognises(source))
    if by_ending and found not in (lines.PLAIN_TEXT, lines.LABELLED):
        source.note(f"read as {found.name.upper()}. If each line is one text, give --format text.")
    return found
