"""From what a user names to files on disk, and from a file to its bytes."""

import atexit
import bz2
import filecmp
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, BinaryIO

from tunefork.data.archives import as_typed, through_archives
from tunefork.data.folders import (
    are_documents,
    are_label_partitions,
    are_split_partitions,
    entries_of,
    labelled_documents,
    natural_order,
    partition_cells,
    partitioned_files,
)
from tunefork.data.splits import SHARD_NUMBER, Split, is_split_name, splits_among, splits_error, training_split
from tunefork.runtime.errors import TuneforkError, did_you_mean, listing
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.progress import note

_PACKED_ENDINGS = (".gz", ".gzip", ".zlib", ".bz2", ".xz")
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DESCRIBES = re.compile(r"dataset_(dict|infos?)\.json|.*\.(md|py|ya?ml)")  # beside the folders of a data set
_OPEN_FILES = Path("/proc/self/fd")  # on Linux
_COPIED_FROM: dict[Path, str] = {}


@dataclass(frozen=True)
class Found:
    """The files that a path stands for, and what their folders say about them."""

    files: list[Path]
    cells: list[dict[str, Any]]
    """For each file, the values that its partition gives to all its rows."""
    are_documents: bool = False
    """Whether they are laid out as documents in a folder for each label."""
    is_folder: bool = False
    """Whether they are all of a folder, and not picked by a glob."""


def find_files(source: str | os.PathLike[str], *, to_train: bool = False) -> Found:
    """The files that a path, a glob, a folder or a ZIP archive stands for, in the order of their names and numbers.

    Several splits are refused, unless one of them is there `to_train` on.
    """
    if not os.fspath(source):
        raise TuneforkError("the name of the data file is empty", "Give a file, a glob, a folder or - for a pipe.")
    # Path.expanduser raises on a name such as "~draft.csv".
    path = through_archives(Path(os.path.expanduser(source)))  # noqa: PTH111
    root = next((folder for folder in (path, *path.parents) if folder.is_dir()), path)
    if path == root / "*" / "*" and (documents := labelled_documents(root)):
        return Found(documents, [{} for _ in documents], are_documents=True, is_folder=True)
    try:
        files = _files_of_folder(path, to_train) if path.is_dir() else _files_named(path, to_train)
    except TuneforkError as error:
        raise TuneforkError(*map(as_typed, error.args)) from None
    return Found(files, partition_cells(files, root), are_documents(files), path.is_dir())


def _files_of_folder(folder: Path, to_train: bool) -> list[Path]:
    if not are_split_partitions(folder) and (nested := labelled_documents(folder) or partitioned_files(folder)):
        return nested
    members = _members(folder)
    if splits := splits_among(members, declared=(folder / "dataset_dict.json").is_file()):
        members = _one_split(folder, splits, to_train)
    elif not _is_one_split_below(folder, members):
        return _whole_sets(_files_in(folder), "*")
    return _whole_sets([file for one in members for file in (_files_below(one) if one.is_dir() else [one])], "*")


def _files_below(split: Path) -> list[Path]:
    return labelled_documents(split) or partitioned_files(split) or _files_in(split)


def _files_named(path: Path, to_train: bool) -> list[Path]:
    if path.exists():
        return [path]
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207 - may be absolute
    if files := sorted((match for match in matches if match.is_file()), key=natural_order):
        splits = [] if are_label_partitions([file.parent for file in files]) else splits_among(files)
        return _whole_sets(_one_split(path, splits, to_train) if splits else files, path.name)
    if re.search(r"[*?]", str(path)):
        raise TuneforkError(f"no file matches {path}", "Check the pattern and the folder that you are in.")
    neighbours = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    raise TuneforkError(f"there is no file {path}", did_you_mean(path.name, neighbours) or "Check the name.")


def ending_of(path: Path) -> str:
    """`.csv` for `Train.CSV`, `train.csv.gz` and `train.csv-00000-of-00002`."""
    bare = Path(SHARD_NUMBER.sub("", path.name.lower()))
    return bare.with_suffix("").suffix if bare.suffix in _PACKED_ENDINGS else bare.suffix


def set_name(path: Path) -> str:
    """The name that a shard shares with the others of its set: `train.csv` for `train-00000-of-00002.csv.gz`."""
    bare = Path(SHARD_NUMBER.sub("", path.name))
    return bare.stem if bare.suffix.lower() in _PACKED_ENDINGS else bare.name


def identity(path: Path) -> object:
    """A value that is the same for every link to a file."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def was_piped_in(path: Path, *, by_content: bool) -> bool:
    """Whether this file was read as standard input or, `by_content`, holds the very bytes that came through a pipe."""
    with suppress(OSError, ValueError):  # standard input may be closed, or no file at all
        if by_content and any(filecmp.cmp(copy, path, shallow=False) for copy in _COPIED_FROM if copy.exists()):
            return True
        return "standard input" in _COPIED_FROM.values() and os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    return False


def keep_stream(stream: Path | None) -> Path:
    """Copy a pipe, or standard input, to a file that lasts as long as the process, so that it can be read again."""
    if stream is None and (sys.stdin is None or sys.stdin.isatty()):
        raise TuneforkError("- stands for standard input, but nothing is piped in", "Pipe rows in, or name a file.")
    if not (stream and stream.suffix) and _OPEN_FILES.is_dir():  # a file without a name does not outlive a kill -9
        descriptor, name = tempfile.mkstemp(prefix="tunefork-")
        Path(name).unlink()
        copy = _OPEN_FILES / str(descriptor)
    else:
        folder = Path(tempfile.mkdtemp(prefix="tunefork-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        copy = folder / (stream.name if stream else "standard input")
    _COPIED_FROM[copy] = str(stream or "standard input")
    opened = stream.open("rb") if stream else nullcontext(sys.stdin.buffer)
    with opened as pipe, full_disk_explained(Path(tempfile.gettempdir())), copy.open("wb") as kept:
        shutil.copyfileobj(pipe, kept)
    return copy


def name_of(path: Path) -> str:
    """What the user calls a file, which for the copy of a stream or an unpacked file is not its path."""
    return _COPIED_FROM.get(path) or as_typed(str(path))


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The content of a file, unpacked if it is compressed, whatever its ending."""
    try:
        with path.open("rb") as file:
            start = file.read(10)
        unpack = next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, start)), None)
        with unpack(path) if unpack else path.open("rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise TuneforkError(
            f"cannot unpack {name_of(path)}: {error}", "It is damaged or cut short. Copy it again."
        ) from error
    except OSError as error:
        raise TuneforkError(f"cannot read {name_of(path)}: {error.strerror or error}") from error


def _one_split(source: Path, splits: list[Split], to_train: bool) -> list[Path]:
    if not to_train:
        raise splits_error(str(source), splits)
    split = training_split(str(source), splits)
    others = listing((other.name for other in splits if other is not split), most=4)
    note(as_typed(f'{source}: took the training split, "{split.typed}", and left out {others}.'))
    return split.members


def _is_one_split_below(folder: Path, members: list[Path]) -> bool:
    """Whether the data is all in one inner folder, and named for a split, as in `data/train-00000-of-00001.parquet`."""
    homes = {member if member.is_dir() else member.parent for member in members}
    is_alone = sum(entry.is_dir() for entry in entries_of(folder)) == len(homes) == 1
    return is_alone and folder not in homes and all(is_split_name(member.name) for member in members)


def _members(folder: Path, depth: int = 2) -> list[Path]:
    """What may be splits: a folder's files and its folders with such names, or else those of the folders in it."""
    entries = entries_of(folder)
    files = [entry for entry in entries if entry.is_file() and not _DESCRIBES.fullmatch(entry.name)]
    folders = [entry for entry in entries if entry.is_dir()]
    if (folder / "dataset_dict.json").is_file():
        return folders
    named = [inner for inner in folders if is_split_name(inner.name)]
    if files or named or not depth:
        shards = [file for file in files if SHARD_NUMBER.search(file.name)]
        are_all_shards = not any(is_split_name(file.name) for file in {*files} - {*shards})
        # One folder `test` beside files that are named for no split is left out, as any other folder is.
        has_splits = len(named) > 1 or not files or any(is_split_name(file.name) for file in files)
        return [*(shards if shards and are_all_shards else files), *named * has_splits]
    return [member for inner in folders for member in _members(inner, depth - 1)]


def _files_in(folder: Path) -> list[Path]:
    entries = entries_of(folder)
    files = [entry for entry in entries if entry.is_file()]
    shards = [file for file in files if SHARD_NUMBER.search(file.name)] or files
    if not shards:
        patterns = (pattern for pattern in ("*/*", "*/*/*", "**/*") if any(map(Path.is_file, folder.glob(pattern))))
        pattern = next(patterns, None)
        inside = f'For the files in its folders, give a glob such as "{folder / pattern}".' if pattern else ""
        raise TuneforkError(f"the folder {folder} holds no data files", inside)
    if left_out := sorted({*entries} - {*shards}):
        names = listing((entry.name for entry in left_out), most=4)
        note(as_typed(f"{folder}: left out {names}. A glob picks other files."))
    return shards


def _whole_sets(files: list[Path], pattern: str) -> list[Path]:
    """Return the files that `pattern` found, or refuse them if they mix two sets of shards or lack a shard."""
    sets = defaultdict(list)
    for file in files:
        sets[file.parent / set_name(file)].append(file)
    for name, members in sets.items():
        found = [shard for file in members if (shard := SHARD_NUMBER.search(file.name))]
        if not found:
            continue
        numbers, counts = {int(shard[1]) for shard in found}, {int(shard[2]) for shard in found}
        if len(counts) > 1 or len(numbers) < len(members):
            raise TuneforkError(
                f"there is more than one set of shards of {name}: {listing((file.name for file in members), most=6)}",
                "Rows would be read twice. Delete the older set, or pick one with a glob.",
            )
        shard, (count,) = found[0], counts
        first = int(count in numbers)  # some programs count from 1
        before, after = shard.string[: shard.start(1)], shard.string[shard.end(1) :]
        absent = (f"{before}{n:0{len(shard[1])}}{after}" for n in range(first, first + count) if n not in numbers)
        if missing := [file for file in absent if fnmatch(file, pattern)]:  # a glob may leave others out on purpose
            raise TuneforkError(
                f"the {count:,} shards of {name} are incomplete: {listing(missing, most=3)} cannot be found",
                'Write or copy the set again. To read only some, pick them by number, as in "*-0000[0-3]-of-*".',
            )
    return files
