"""Label Studio's exports. JSON has an object a task; JSON-MIN, CSV and TSV have a row for each annotation."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from tunefork.data.cell_lists import structure_of
from tunefork.data.chunks import Row
from tunefork.data.columns import name_key
from tunefork.data.formats.annotations import Export, Task, agreed_part, is_blank, rows_in
from tunefork.data.source import Source
from tunefork.data.table import HEAD_ROWS, Part
from tunefork.runtime.errors import TuneforkError, listing

_SIGNS_OF_FLAT = {"id", "annotation_id", "annotator", "lead_time"}
_BOOKKEEPING = {"annotation_id", "annotator", "lead_time", "created_at", "updated_at", "agreement", "history"}
_VERDICTS = ("choices", "taxonomy", "rating", "number", "selected")


def recognises(part: Part, sources: Sequence[Source]) -> bool:
    if _is_flat(part):
        return True
    names = {*map(name_key, part.schema.names)}
    if "data" not in names or not names & {"annotations", "completions"}:
        return False
    return all(_annotations(_keyed(row)) is not None for row in islice(rows_in(part), HEAD_ROWS))


def read(parts: Sequence[Part], source: Source) -> Part:
    return _read_flat(parts, source) if _is_flat(parts[0]) else _read_tasks(parts, source)


def _read_tasks(parts: Sequence[Part], source: Source) -> Part:
    tasks, verdicts, regions = [], dict[str, None](), dict[str, None]()
    for number, item in enumerate((_keyed(row) for part in parts for row in rows_in(part)), 1):
        if (annotations := _annotations(item)) is None:
            problem = f"task {number:,} of {source.name} lacks the 'data' or the 'annotations' of a Label Studio task"
            raise TuneforkError(problem, "Export the project again, as JSON.")
        done = [one for one in annotations if not (one.get("was_cancelled") or one.get("skipped"))]
        task = Task(item.get("id", number), {"id": item.get("id", number)} | item["data"])
        for annotation in [one for one in done if one.get("ground_truth")] or done:
            said: Row = {}
            task.annotations.append(said)
            for result in map(_keyed, annotation.get("result") or []):
                name, value = str(result.get("from_name", result.get("type"))), _keyed(result.get("value"))
                if "start" in value or "x" in value or not value.keys() & {*_VERDICTS, "text"}:
                    regions[name] = None
                else:
                    said[name] = said.get(name, ()) + _choices(value)
                    verdicts |= {} if "text" in value else {name: None}
        tasks.append(task)
    if regions:
        source.note(f"left out the annotations {listing(regions)}, which are not of a whole text.")
    annotated = {name for task in tasks for said in task.annotations for name in said}
    for task in tasks:
        task.cells = {f"data.{name}" if name in annotated else name: cell for name, cell in task.cells.items()}
    return agreed_part(tasks, source, list(verdicts))


def _read_flat(parts: Sequence[Part], source: Source) -> Part:
    tasks: dict[object, Task] = {}
    after_id, in_bare_rows = dict[str, None](), set[str]()
    for index, part in enumerate(parts):
        for row in rows_in(part):
            keyed, keys = _keyed(row), [*map(name_key, row)]
            cells = {name: _flat_value(row[name]) for name in row if name_key(name) not in {"id", *_BOOKKEEPING}}
            id = keyed.get("id")
            task = tasks.setdefault((index, object() if is_blank(id) else str(id)), Task(id, {"id": id}))
            task.annotations.append(cells)
            if is_blank(keyed.get("annotation_id")):
                in_bare_rows |= {name for name, cell in cells.items() if not is_blank(cell)}
            elif {"id", "annotator"} <= {*keys[1:]}:  # JSON-MIN has the data, the id, the annotation and its author
                after_id |= dict.fromkeys([*row][keys.index("id") + 1 : keys.index("annotator")])
    # CSV has its columns in the order of the alphabet. There, only tasks without an annotation tell which are data.
    columns = [name for name in parts[0].schema.names if name_key(name) not in {"id", *_BOOKKEEPING}]
    labels = [name for name in columns if name not in in_bare_rows] if in_bare_rows else []
    return agreed_part(list(tasks.values()), source, [name for name in columns if name in after_id] or labels)


def _is_flat(part: Part) -> bool:
    return {*map(name_key, part.schema.names)} >= _SIGNS_OF_FLAT


def _annotations(task: Row) -> list[Row] | None:
    """A task's annotations, or None if it is no task. Before version 1 they were called completions."""
    found = task.get("annotations", task.get("completions")) or []
    if not isinstance(task.get("data"), dict) or not isinstance(found, list):
        return None
    annotations = [*map(_keyed, found)]
    return annotations if all(isinstance(one.get("result", 0), list | None) for one in annotations) else None


def _flat_value(cell: Any) -> Any:
    """A cell's choices. One choice is bare text, and other verdicts are objects, which CSV spells as JSON."""
    found = structure_of(cell)
    values = [*map(_keyed, found if isinstance(found, list) else [found])]
    if values and all(value and value.keys() <= {*_VERDICTS} for value in values):
        return tuple(choice for value in values for choice in _choices(value))
    return cell


def _choices(value: Row) -> tuple[Any, ...]:
    found = next(value[key] for key in (*_VERDICTS, "text") if key in value)
    items = found if isinstance(found, list) else [found]
    return tuple(" > ".join(map(str, item)) if isinstance(item, list) else item for item in items)


def _keyed(value: Any) -> Row:
    return {name_key(key): cell for key, cell in value.items()} if isinstance(value, dict) else {}


LABEL_STUDIO = Export("label-studio", recognises, read)
