from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tunefork.api.arguments import Documents, Location, Precision
from tunefork.api.calls import command
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import progress, warn

DOCUMENTS_AT_ONCE = 32
PAGE_FILE = "events.html"


@dataclass(frozen=True)
class Extracted:
    documents: int
    events: int
    entities: int  # those that the model found; given ones do not count
    types: dict[str, int]  # events of each
    out: str | None
    output: list[dict[str, Any]] | None  # the rows of events.jsonl, where there is no `out`


@command
def extract(
    docs: Documents,
    *,
    model: Location,
    out: Location | None = None,
    format: Literal["auto", "a2", "ann"] = "auto",
    find_entities: bool = False,
    limit: int | None = None,
    device: str = "auto",
    precision: Precision = "fp32",
    config: Location | None = None,
) -> Extracted:
    """Find the events in documents.

    Args:
        docs: A .txt file, or a folder or an archive of them. Entities come from the .a1 or .ann file beside a text;
            where there is none, the model finds them. The library also takes texts, or rows that hold them.
        model: A folder that `tune events` wrote. Required.
        out: The folder for the standoff files, events.jsonl and events.html. Without it, the events are printed.
        format: BioNLP's .a1 and .a2, or brat's .ann. By default .ann for a document that has one.
        find_entities: Let the model find the entities even where they are given.
        limit: Use at most this many documents.
        precision: fp32, bf16, or auto for bf16 where the hardware has it.
    """
    from tunefork.events.corpus import from_texts, read_corpus
    from tunefork.events.output import as_row, check_out, write_documents

    source = Path(docs) if isinstance(docs, str | os.PathLike) else None
    if out is not None:
        check_out(Path(out), source)

    from tunefork.events.store import load_extractor
    from tunefork.report.events import write_events_page
    from tunefork.runtime.devices import choose_compute

    extractor = load_extractor(Path(model), choose_compute(device, precision))
    schema = extractor.schema
    read = read_corpus(source, schema.answer_types, answers=False) if source else from_texts(_texts(docs))
    documents = read[:limit]
    if find_entities:
        documents = [dataclasses.replace(document, entities=None) for document in documents]
    given = Counter(span.type for document in documents for span in document.entities or ())
    if unknown := [kind for kind in given if kind not in schema.entity_types]:
        known = listing(schema.entity_types)
        warn(f"entities of type {listing(unknown)} will be in no event, since the model knows only {known}")
    # brat keeps an empty .ann file beside each text that nobody has annotated.
    bare = [document.name for document in documents if document.entities == [] and (document.brat or not given)]
    if bare and schema.entity_types:
        warn(f"the files of {listing(bare, most=3)} give no entities. With --find-entities, the model finds them")

    found = []
    with progress("documents", len(documents)) as advance:
        for first in range(0, len(documents), DOCUMENTS_AT_ONCE):
            found += extractor.extract(part := documents[first : first + DOCUMENTS_AT_ONCE])
            advance(len(part))
    if out is not None:
        write_documents(Path(out), found, brat=None if format == "auto" else format == "ann")
        write_events_page(Path(out) / PAGE_FILE, found)
    types = Counter(event.trigger.type for document in found for event in document.events or ())
    entities = sum(len(document.entities or ()) for document in found) - given.total()
    output = [as_row(document) for document in found] if out is None else None
    return Extracted(
        len(found), types.total(), entities, dict(types.most_common()), None if out is None else str(out), output
    )


def _texts(docs: Any) -> Any:
    """Of a table or of dicts, the column of text."""
    docs = list(docs) if isinstance(docs, Iterator) else docs
    is_table = isinstance(docs, Mapping) or hasattr(docs, "columns") or hasattr(docs, "column_names")
    if not is_table and not (isinstance(docs, list | tuple) and docs and isinstance(docs[0], Mapping)):
        return docs

    from tunefork.data.columns import find_column
    from tunefork.data.reading import open_table
    from tunefork.data.values import text_of

    table = open_table(docs)
    if (column := find_column(table, "text", required=False)) is None:
        raise TuneforkError(f"cannot tell which of {listing(table.columns)} holds the text", "Give that column alone.")
    return [text_of(row[column]) for row in table.rows()]
