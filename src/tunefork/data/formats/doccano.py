"""doccano's exports of classified texts: JSON Lines, JSON or CSV, in one file or in one for each annotator."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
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


def recognises(part: Part, sources: Sequence[Source]) -> bool:
    """Whether the rows have an id, a text and a label, and one more sign of doccano, since many tables have those."""
    if (columns := _columns(part)) is None:
        return False
    id, text, label = columns
    is_named_so = any(_has_usual_name(source.path) for source in sources)
    if not (is_named_so or name_key(text) == "data" or {"Comments", "COMMENTS"} & {*part.schema.names}):
        return False
    head = list(islice(rows_in(part), HEAD_ROWS))
    ids, cells = {spelled(row.get(id)) for row in head}, [row.get(label) for row in head]
    if text.istitle() or len(ids) < len(head) or not all(map(str.isdecimal, ids)):  # a sheet that somebody typed
        return False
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


def _has_usual_name(path: Path) -> bool:
    """Whether a file is named as doccano names its own. `all` and `unknown` tell that only inside an archive."""
    return path.stem.lower() in (("admin", "all", "unknown") if archive_of(path) else ("admin",))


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
