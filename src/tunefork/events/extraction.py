"""The job of `extract`: the events in some documents, returned or written to a folder."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.data.checksums import file_checksum
from tunefork.data.columns import find_column
from tunefork.data.reading import open_table
from tunefork.data.values import text_of
from tunefork.data.writing import Location
from tunefork.events.corpus import SUFFIXES, read_corpus
from tunefork.events.documents import Document
from tunefork.events.output import ROWS_FILE, WritePage, as_row, open_folder, write_folder
from tunefork.events.schema import Schema
from tunefork.events.store import WEIGHTS_FILE, load_extractor
from tunefork.runs.lock import locked
from tunefork.runtime.atomic import check_writable
from tunefork.runtime.devices import choose_compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.options import Hardware, Options
from tunefork.runtime.progress import progress, warn

DOCUMENTS_AT_ONCE = 32


@dataclass(frozen=True)
class ExtractOptions(Options):
    docs: Any
    model: Location
    out: Location | None
    format: str
    find_entities: bool
    limit: int | None
    hardware: Hardware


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
    extractor = load_extractor(model, choose_compute(options.hardware.device, options.hardware.precision))
    types = extractor.schema.answer_types
    read = read_corpus(source, types, answers=False) if source else _from_memory(options.docs)
    documents = [replace(one, entities=None) if options.find_entities else one for one in read[: options.limit]]
    given = _count_given_entities(documents, extractor.schema)

    settings = {"model": file_checksum([model / WEIGHTS_FILE]), "find_entities": options.find_entities}
    with locked(out) if out else nullcontext():
        owned, found = out and open_folder(out, documents, settings), []
        with progress("documents", len(documents)) as advance:
            for first in range(0, len(documents), DOCUMENTS_AT_ONCE):
                found += extractor.extract(part := documents[first : first + DOCUMENTS_AT_ONCE])
                advance(len(part))
        if owned:
            write_folder(owned, found, options.format, write_page)
    events = Counter(event.trigger.type for document in found for event in document.events or ())
    entities = sum(len(document.entities or ()) for document in found) - given
    saved, output = (str(options.out), None) if out else (None, [as_row(document) for document in found])
    return Extracted(len(found), events.total(), entities, dict(events.most_common()), saved, output)


def _count_given_entities(documents: Sequence[Document], schema: Schema) -> int:
    """Count the entities that came with the documents, and warn where the model will have none to use."""
    given = Counter(span.type for document in documents for span in document.entities or ())
    if unknown := [kind for kind in given if kind not in schema.entity_types]:
        known = listing(schema.entity_types)
        warn(f"entities of type {listing(unknown)} will be in no event, since the model knows only {known}")
    # brat keeps an empty .ann file beside each text that nobody has annotated.
    bare = [document.name for document in documents if document.entities == [] and (document.brat or not given)]
    if bare and schema.entity_types:
        warn(f"the files of {listing(bare, most=3)} give no entities. With --find-entities, the model finds them")
    return given.total()


def _from_memory(docs: Any) -> list[Document]:
    """Raw texts, or the column of text in a table or a list of dicts. They are named by their places from 1."""
    docs = list(docs) if isinstance(docs, Iterator) else docs
    is_table = isinstance(docs, Mapping) or hasattr(docs, "columns") or hasattr(docs, "column_names")
    if is_table or (isinstance(docs, list | tuple) and docs and isinstance(docs[0], Mapping)):
        table = open_table(docs)
        if (column := find_column(table, "text", required=False)) is None:
            problem = f"cannot tell which of {listing(table.columns)} holds the text"
            raise TuneforkError(problem, "Give that column alone.")
        docs = [text_of(row[column]) for row in table.rows()]
    texts = list(docs) if isinstance(docs, Iterable) else [docs]
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise TuneforkError(f"document {number} is a {type(text).__name__}", "Give a path, or a list of texts.")
    return [Document(str(number), text) for number, text in enumerate(texts, 1)]
