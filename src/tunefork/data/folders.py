"""Folders whose names are data: one for each label, or one for each value of a column, as in `label=good`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tunefork.data.archives import as_typed
from tunefork.data.columns import is_usual_name
from tunefork.data.splits import SHARD_NUMBER, is_split_name
from tunefork.runtime.errors import listing
from tunefork.runtime.progress import note

# Hidden files, Spark's markers, Excel's lock files, and what describes a data set. `license=mit` is a partition.
_NOT_DATA = re.compile(r"\.|~\$|(?!.*=)(_|(readme|licen[cs]e|thumbs\.db|desktop\.ini)\b)", re.IGNORECASE)
# A label or a document may well be called `_other` or `license renewal.txt`.
_NOT_LABELLED = re.compile(r"(\.|__|~\$).*|(readme|thumbs|desktop)\.(md|txt|db|ini)|readme", re.IGNORECASE)
_DOCUMENT = re.compile(r"\.(txt|text|md|rst|eml|html?|\d+|[0-9a-f]{32}|.*\s.*)|", re.IGNORECASE)
_PACKED = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_TABLE = re.compile(r"(?i).*\.([ct]sv|(nd)?jsonl?|parquet|arrow|xls.?|ods|tfrec.*|pkl|pickle|np[yz])(\.\w+)?")
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)


def entries_of(folder: Path) -> list[Path]:
    """The files and folders in a folder that may hold data."""
    return sorted((entry for entry in folder.iterdir() if not _NOT_DATA.match(entry.name)), key=natural_order)


def natural_order(path: Path) -> list[Any]:
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def are_documents(files: Sequence[Path]) -> bool:
    """Whether these are files of plain text in several folders, and not splits, shards or partitions."""
    are_tables = (SHARD_NUMBER.search(f.name) or (f.stem.isalpha() and is_split_name(f.stem)) for f in files)
    folders = {file.parent for file in files}
    if len(folders) < 2 or all(_PARTITION.fullmatch(folder.name) for folder in folders):
        return False
    return all(map(_is_document, files)) and 2 * sum(map(bool, are_tables)) < len(files)


def labelled_documents(folder: Path) -> list[Path]:
    """The documents in the folders of `folder`, if it has one for each label. Otherwise there are none."""
    loose = [entry for entry in entries_of(folder) if entry.is_file()]
    labels = [entry for entry in _shown(folder) if entry.is_dir()]
    if len(labels) < 2 or _are_splits(labels) or any(_TABLE.fullmatch(file.name) for file in loose):
        return []
    inside = [entry for label in labels for entry in _shown(label)]
    documents = [entry for entry in inside if entry.is_file() and _is_document(entry)]
    is_most = 2 * len(documents) > len(inside) and len(documents) > len(labels) * len(loose)
    if not is_most or not are_documents(documents):
        return []
    _note_left_out(folder, [*loose, *sorted({*inside} - {*documents})])
    return documents


def partitioned_files(folder: Path) -> list[Path]:
    """The files below `folder`, if it holds folders such as `label=good` and no table. Otherwise there are none."""
    entries = entries_of(folder)
    parts = [entry for entry in entries if entry.is_dir() and _PARTITION.fullmatch(entry.name)]
    # A Delta table keeps the files of its old versions beside the current ones.
    if not parts or (folder / "_delta_log").exists():
        return []
    if any(entry.is_file() and _TABLE.fullmatch(entry.name) for entry in entries):
        return []
    _note_left_out(folder, sorted({*entries} - {*parts}))
    return [file for part in parts for file in partitioned_files(part) or _files_of_partition(part)]


def are_split_partitions(folder: Path) -> bool:
    """Whether a folder is partitioned into splits, as by `split=train` and `split=test`."""
    parts = [entry for entry in entries_of(folder) if _PARTITION.fullmatch(entry.name)]
    return _are_splits(parts) and not are_label_partitions(parts)


def are_label_partitions(folders: Sequence[Path]) -> bool:
    """Whether these are the partitions of one table by its label, so that `label=test` is no split."""
    found = (_PARTITION.fullmatch(folder.name) for folder in folders)
    is_one_table = len({folder.parent for folder in folders}) == 1
    return is_one_table and all(match and is_usual_name(unquote(match[1]), "label") for match in found)


def partition_cells(files: Sequence[Path], root: Path) -> list[dict[str, Any]]:
    """For each file, the values that the folders between it and `root` give to its rows."""
    found = (map(_PARTITION.fullmatch, file.parent.parts[len(root.parts) :]) for file in files)
    cells = [{unquote(m[1]): None if m[2] == _NO_VALUE else unquote(m[2]) for m in some if m} for some in found]
    texts = {name for row in cells for name, cell in row.items() if cell is not None and not _WHOLE.fullmatch(cell)}
    return [{name: cell if cell is None or name in texts else int(cell) for name, cell in row.items()} for row in cells]


def _files_of_partition(folder: Path) -> list[Path]:
    entries = entries_of(folder)
    _note_left_out(folder, [entry for entry in entries if not entry.is_file()])
    return [entry for entry in entries if entry.is_file()]


def _is_document(file: Path) -> bool:
    return bool(_DOCUMENT.fullmatch(Path(_PACKED.sub("", file.name)).suffix))


def _shown(folder: Path) -> list[Path]:
    return sorted((entry for entry in folder.iterdir() if not _NOT_LABELLED.fullmatch(entry.name)), key=natural_order)


def _are_splits(folders: list[Path]) -> bool:
    """Whether most of the folders are named for splits. Beside `bus` and `plane`, `train` is a label."""
    return sum(is_split_name(folder.name) for folder in folders) >= max(2, len(folders) / 2)


def _note_left_out(folder: Path, entries: list[Path]) -> None:
    if entries:
        names = listing((entry.relative_to(folder).as_posix() for entry in entries), most=4)
        note(as_typed(f"{folder}: left out {names}."))
