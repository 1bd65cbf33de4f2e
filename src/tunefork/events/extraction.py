"""The job of `extract`: the events in some documents, returned or written to a folder."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.data.checksums import file_checksum
from tunefork.data.columns import optional_column
from tunefork.data.reading import open_table
from tunefork.data.values import text_of
from tunefork.data.writing import Location
from tunefork.events.corpus import SUFFIXES, read_corpus
from tunefork.events.documents import Document, Event, Span, inner_first, span_of
from tunefork.events.pretrained import unknown_text
from tunefork.events.schema import Schema
from tunefork.events.standoff import numbered, written
from tunefork.events.storage import WEIGHTS_FILE, load_extractor
from tunefork.runs.files import OwnedFiles, locked
from tunefork.runtime.atomic import check_writable, write_text
from tunefork.runtime.devices import inference_compute
from tunefork.runtime.errors import TuneforkError, check_format_version, listing
from tunefork.runtime.options import Inference, Options
from tunefork.runtime.progress import note, progress, warn

DOCUMENTS_AT_ONCE = 32
WritePage = Callable[[Path, Sequence[Document]], None]

FORMAT_VERSION = 1
ROWS_FILE, PAGE_FILE, RECORD_FILE = "events.jsonl", "events.html", ".tunefork-extract.json"


class ExtractOptions(Options):
    docs: Any
    model: Location
    out: Location | None
    format: str
    find_entities: bool
    limit: int | None
    hardware: Inference


@dataclass(frozen=True)
class Extracted:
    documents: int
    events: int
    entities: int  # those that the model found; given ones do not count
    types: dict[str, int]  # events of each
    out: str | None
    output: list[dict[str, Any]] | None  # the rows of events.jsonl, where there is no `out`


def run(options: ExtractOptions, write_page: WritePage) -> Extracted:
    source = Path(options.docs) if isinstance(options.docs, str | os.PathLike) else None
    model, out = Path(options.model), None if options.out is None else Path(options.out)
    if out is not None:
        check_writable(out / ROWS_FILE)
    if out and source and out.resolve() == (source.parent if source.suffix.lower() in SUFFIXES else source).resolve():
        raise TuneforkError(f"{out} holds the input, which could be overwritten", "Name another folder as --out.")
    extractor = load_extractor(model, inference_compute(options.hardware))
    types = extractor.schema.answer_types
    read = read_corpus(source, types, answers=False) if source else _from_memory(options.docs)
    documents = read[: options.limit]
    # brat keeps an empty .ann file beside each text that nobody has annotated.
    none_given = not any(document.entities for document in documents)
    documents = [
        replace(one, entities=None) if options.find_entities or (not one.entities and (one.brat or none_given)) else one
        for one in documents
    ]
    unknown = unknown_text(extractor.encoder, extractor.lexicon, str(model))
    unknown.check((one.text for one in documents), str(source or "the documents"), "get no events")
    given = _count_given_entities(documents, extractor.schema)

    settings = {"model": file_checksum([model / WEIGHTS_FILE]), "find_entities": options.find_entities}
    with locked(out) if out else nullcontext():
        owned, found = out and open_folder(out, documents, settings), []
        with progress("documents", len(documents)) as advance:
            for first in range(0, len(documents), DOCUMENTS_AT_ONCE):
                part = documents[first : first + DOCUMENTS_AT_ONCE]
                for one, done in zip(part, extractor.extract(part), strict=True):
                    is_read = not unknown.is_unreadable(one.text)
                    found.append(done if is_read else replace(done, entities=one.entities or [], events=[]))
                advance(len(part))
        if owned:
            write_folder(owned, found, options.format, write_page)
    events = Counter(event.trigger.type for document in found for event in document.events or ())
    entities = sum(len(document.entities or ()) for document in found) - given
    saved, output = (str(options.out), None) if out else (None, [as_row(document) for document in found])
    return Extracted(len(found), events.total(), entities, dict(events.most_common()), saved, output)


def _count_given_entities(documents: Sequence[Document], schema: Schema) -> int:
    """Count the entities that came with the documents, and name the types that the model cannot use."""
    given = Counter(span.type for document in documents for span in document.entities or ())
    if unknown := [kind for kind in given if kind not in schema.entity_types]:
        known = listing(schema.entity_types)
        warn(f"entities of type {listing(unknown)} will be in no event, since the model knows only {known}")
    return given.total()


def _from_memory(docs: Any) -> list[Document]:
    """Raw texts, or the column of text in a table or a list of dicts. They are named by their places from 1."""
    docs = list(docs) if isinstance(docs, Iterator) else docs
    is_table = isinstance(docs, Mapping) or hasattr(docs, "columns") or hasattr(docs, "column_names")
    if is_table or (isinstance(docs, list | tuple) and docs and isinstance(docs[0], Mapping)):
        table = open_table(docs)
        if (column := optional_column(table, "text")) is None:
            problem = f"cannot tell which of {listing(table.columns)} holds the text"
            raise TuneforkError(problem, "Give that column alone.")
        docs = [text_of(row[column]) for row in table.rows()]
    texts = list(docs) if isinstance(docs, Iterable) else [docs]
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise TuneforkError(f"document {number} is a {type(text).__name__}", "Give a path, or a list of texts.")
    return [Document(str(number), text) for number, text in enumerate(texts, 1)]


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
        note(problem)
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
                "modifiers": list(event.modifiers),
                "arguments": [{"role": role, **described(target)} for role, target in event.arguments],
            }
            for event in inner_first(document.events or ())
        ],
    }
