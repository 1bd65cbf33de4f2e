"""Extracted events as standoff files and as JSON Lines."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tunefork.events.corpus import SUFFIXES
from tunefork.events.documents import Document, Event, Span
from tunefork.events.standoff import numbered, written
from tunefork.runtime.atomic import check_writable, write_text
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import warn

ROWS_FILE = "events.jsonl"


def check_out(folder: Path, source: Path | None) -> None:
    """Only an earlier output may be written over: other standoff files may be someone's annotations."""
    check_writable(folder / ROWS_FILE)
    if source is not None and source.suffix.lower() in SUFFIXES and source.is_file():
        source = source.parent
    is_source = source is not None and folder.resolve() == source.resolve()
    if (taken := _standoff_files(folder)) and (is_source or not (folder / ROWS_FILE).exists()):
        problem = (
            f"{folder} holds documents that could be overwritten: {listing([file.name for file in taken], most=3)}"
        )
        raise TuneforkError(problem, "Name a new or empty folder as --out.")


def write_documents(folder: Path, documents: Sequence[Document], *, brat: bool | None) -> None:
    """Where `brat` is None, each document is written as it came."""
    write_text(folder / ROWS_FILE, "".join(json.dumps(as_row(document)) + "\n" for document in documents))
    for document in documents:
        entities, events = written(document)
        as_brat = document.brat if brat is None else brat
        files = {".txt": document.text} | ({".ann": entities + events} if as_brat else {".a1": entities, ".a2": events})
        for suffix in SUFFIXES:
            if suffix in files:
                write_text(folder / f"{document.name}{suffix}", files[suffix])
            else:
                (folder / f"{document.name}{suffix}").unlink(missing_ok=True)
    if earlier := {file.stem for file in _standoff_files(folder)} - {document.name for document in documents}:
        warn(f"{folder} also holds documents of an earlier run: {listing(sorted(earlier), most=3)}")


def as_row(document: Document) -> dict[str, Any]:
    """The ids are those of the standoff files."""
    spans, events = numbered(document)

    def of_span(span: Span) -> dict[str, Any]:
        place = {"start": span.start, "end": span.end, "text": document.text[span.start : span.end]}
        return {"id": spans[span], "type": span.type, **place}

    def of_target(target: Span | Event) -> dict[str, Any]:
        return of_span(target.trigger) | {"id": events[target]} if isinstance(target, Event) else of_span(target)

    return {
        "document": document.name,
        "entities": [of_span(span) for span in document.entities or ()],
        "events": [
            {
                **of_target(event),
                "confidence": round(event.chance, 4),
                "arguments": [{"role": role, **of_target(target)} for role, target in event.arguments],
            }
            for event in events
        ],
    }


def _standoff_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.suffix.lower() in SUFFIXES)
