"""The folder that `extract` writes: standoff files, JSON Lines, a page, and a record of which files are its own."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tunefork.events.corpus import SUFFIXES
from tunefork.events.documents import Document, Event, Span, inner_first, span_of
from tunefork.events.standoff import numbered, written
from tunefork.runs.files import OwnedFiles
from tunefork.runtime.atomic import write_text
from tunefork.runtime.errors import TuneforkError, check_format_version, listing
from tunefork.runtime.progress import warn

WritePage = Callable[[Path, Sequence[Document]], None]

FORMAT_VERSION = 1
ROWS_FILE, PAGE_FILE, RECORD_FILE = "events.jsonl", "events.html", ".tunefork-extract.json"


def open_folder(folder: Path, documents: Sequence[Document], settings: dict[str, Any]) -> OwnedFiles:
    """Return the files of earlier runs in `folder`. Refuse it if others are in the way, or if two models would mix."""
    file, names = folder / RECORD_FILE, {document.name for document in documents}
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "files": {}}
    try:
        record = json.loads(file.read_bytes()) if file.exists() else record
        check_format_version(file, record["format_version"], FORMAT_VERSION)
        owned = OwnedFiles(folder, record["files"], lambda: write_text(file, json.dumps(record | settings, indent=1)))
    except (ValueError, KeyError, TypeError) as error:
        raise TuneforkError(f"{file} is damaged: {error!r}", "Restore it, or name another folder.") from error
    standoff = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in SUFFIXES]
    earlier = {path.stem for path in standoff if path.name in owned.checksums} - names
    # A folder of somebody's annotated documents is refused whatever their names, so that no predictions mix with them.
    foreign = () if file.exists() else (".a1", ".a2", ".ann")
    taken = [path.name for path in standoff if path.stem in names or path.suffix.lower() in foreign]
    owned.refuse_others([*taken, ROWS_FILE, PAGE_FILE])
    if earlier:
        problem = f"{folder} also holds documents of an earlier run: {listing(sorted(earlier), most=3)}"
        if any(record.get(name) != value for name, value in settings.items()):
            raise TuneforkError(problem, "It had another --model or --find-entities.", "Name another folder.")
        warn(problem)
    return owned


def write_folder(owned: OwnedFiles, documents: Sequence[Document], format: str, write_page: WritePage) -> None:
    """Write each document in `format`, or under `auto` as it came. An earlier run's files of the other format go."""
    texts = {ROWS_FILE: "".join(json.dumps(as_row(document)) + "\n" for document in documents)}
    for document in documents:
        entities, events = written(document)
        as_brat = document.brat if format == "auto" else format == "ann"
        files = {".txt": document.text} | ({".ann": entities + events} if as_brat else {".a1": entities, ".a2": events})
        texts |= {document.name + suffix: text for suffix, text in files.items()}
    with owned.writing() as partial:
        write_page(partial / PAGE_FILE, documents)
        for name, text in texts.items():
            (partial / name).write_bytes(text.encode(errors="replace"))
    owned.remove({document.name + suffix for document in documents for suffix in SUFFIXES} - texts.keys())


def as_row(document: Document) -> dict[str, Any]:
    """A document as a row of events.jsonl, with the ids of its standoff files."""
    ids = numbered(document)

    def described(part: Span | Event) -> dict[str, Any]:
        span = span_of(part)
        place = {"start": span.start, "end": span.end, "text": document.text[span.start : span.end]}
        return {"id": ids[part], "type": span.type, **place}

    return {
        "document": document.name,
        "entities": [described(span) for span in document.entities or ()],
        "events": [
            {
                **described(event),
                "confidence": round(event.chance, 4),
                "arguments": [{"role": role, **described(target)} for role, target in event.arguments],
            }
            for event in inner_first(document.events or ())
        ],
    }
