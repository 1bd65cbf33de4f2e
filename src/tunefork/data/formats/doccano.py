"""doccano's exports of classified texts: JSON Lines, JSON or CSV, in one file or in one for each annotator."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from tunefork.data.archives import archive_of
from tunefork.data.cell_lists import items_of
from tunefork.data.columns import name_key
from tunefork.data.formats.annotations import Export, Task, agreed_part, is_blank, rows_in
from tunefork.data.source import Source
from tunefork.data.table import HEAD_ROWS, Part
from tunefork.data.values import spelled
from tunefork.runtime.errors import TuneforkError, listing

_BETWEEN_LABELS = re.compile(r"(?<=\S)#(?=[^#\s])")  # in CSV. `C#` and `issue #1` are one label each.
_USUAL_FILES = ("all", "admin", "unknown")


def recognises(part: Part, sources: Sequence[Source]) -> bool:
    """Many other tables have an id, a text and a label, so it takes one more sign of doccano."""
    if (columns := _columns(part)) is None:
        return False
    _, text, label = columns
    is_in_its_zip = any(archive_of(source.path) and source.path.stem.lower() in _USUAL_FILES for source in sources)
    if not (is_in_its_zip or name_key(text) == "data" or {"Comments", "COMMENTS"} & {*part.schema.names}):
        return False
    cells = [row.get(label) for row in islice(rows_in(part), HEAD_ROWS)]
    if sources[0].findings.header is None and list not in map(type, cells):  # its JSON has lists
        return False
    return all(isinstance(item, str) for cell in cells for item in items_of(cell) or ())  # and not spans


def read(parts: Sequence[Part], source: Source) -> Part:
    if (columns := _columns(parts[0])) is None:
        problem = f"{source.name} has the columns {listing(parts[0].schema.names)}, unlike an export of doccano"
        raise TuneforkError(problem, "Such an export has 'id', 'text' and 'label'. Leave out --format.")
    id, text, label = columns
    tasks: dict[object, Task] = {}
    for row in (row for part in parts for row in rows_in(part)):
        task = tasks.setdefault((spelled(row.get(id)), spelled(row.get(text))), Task(row.get(id), dict(row)))
        task.annotations.append({label: _labels(row.get(label))})
    return agreed_part(list(tasks.values()), source, [label])


def _columns(part: Part) -> list[str] | None:
    """The columns of the id, the text and the labels, which have had several names."""
    names = {name_key(name): name for name in part.schema.names}
    roles = (["id"], ["text", "data"], ["label", "labels", "cats"])
    found = [next((names[key] for key in keys if key in names), "") for keys in roles]
    return found if all(found) else None


def _labels(cell: Any) -> Any:
    if (items := items_of(cell)) is not None:
        return tuple(items)
    return tuple(_BETWEEN_LABELS.split(cell)) if isinstance(cell, str) and not is_blank(cell) else cell


DOCCANO = Export("doccano", recognises, read)
