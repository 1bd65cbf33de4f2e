from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tunefork.api.arguments import Documents, Location, Precision
from tunefork.api.calls import command
from tunefork.runtime.options import Hardware

if TYPE_CHECKING:
    from tunefork.events.extraction import Extracted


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
    from tunefork.events.extraction import ExtractOptions, run
    from tunefork.report.events import write_events_page

    options = ExtractOptions(docs, model, out, format, find_entities, limit, Hardware(device, precision))
    return run(options, write_events_page)
