"""The one writer: rows to any format, whole or not at all."""

import gzip
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeAlias, cast

import pyarrow as pa

from tunefork.data.chunks import Chunk, as_batch, type_name, widen
from tunefork.data.files import SHARD_NUMBER
from tunefork.data.formats import FORMATS, format_by_ending, format_named, records
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.objects import object_chunks
from tunefork.data.table import Tally
from tunefork.runtime.atomic import atomic_file, check_writable, full_disk_explained, remove_leftovers
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.interrupts import interrupt_deferred
from tunefork.runtime.progress import note, warn

Location: TypeAlias = str | os.PathLike[str]

MOST_SHARDS = 99_999


class Writer:
    def __init__(self, write: Write, paths: list[Path]) -> None:
        self._write = write
        self.paths = paths
        self.rows = 0

    def write(self, rows: Chunk) -> None:
        """Add a list of dicts or an Arrow batch."""
        if len(rows):
            self._write(rows)
            self.rows += len(rows)


def write_rows(
    path: Location, rows: Any, *, format: str | None = None, shards: int | None = None, raw: bool = False
) -> int:
    """Write dicts, strings, Arrow batches, a pandas frame or a `datasets.Dataset`, and return the number of rows.

    The format follows the file's ending unless it is named, and `.gz` compresses. With `shards`, the rows go in
    order to that many files, named as in `train-00000-of-00004.tfrecord`. With `raw`, each row is the bytes of
    one TFRecord record.
    """
    chosen = check_output(path, format, shards=shards)
    if raw and chosen is not records.TFRECORD:
        raise TuneforkError(f"raw is for TFRecord, but {path} is {chosen.name}", "End the name with .tfrecord.")
    tally = Tally()
    with _open_writer(Path(path), records.RAW_TFRECORD if raw else chosen, shards) as writer:
        for chunk in object_chunks(rows, tally, "rows"):
            writer.write(chunk)
    if tally.empty:
        note(f"{path}: empty rows skipped: {tally.empty:,}.")
    return writer.rows


def check_output(
    path: Location, format: str | None = None, inputs: Iterable[Location] = (), *, shards: int | None = None
) -> Format:
    """Refuse an output that cannot be written, before the work that it is to hold."""
    path = Path(path)
    if str(path) == "-":
        raise TuneforkError("cannot write rows to standard output", "Give the name of a file, such as rows.jsonl.")
    if shards is not None and not 1 <= shards <= MOST_SHARDS:
        raise TuneforkError(f"--shards is {shards}", f"It must be from 1 to {MOST_SHARDS:,}.")
    read = {_identity(Path(file)) for file in inputs if Path(file).exists()}
    for file in _shard_paths(path, shards):
        check_writable(file)
        if file.exists() and _identity(file) in read:
            raise TuneforkError(f"{file} is also the input", "The input is never overwritten. Choose another name.")
    chosen = format_named(format) if format else format_by_ending(path)
    if chosen is None or chosen.write is None:
        raise TuneforkError(
            f"cannot write {path}: " + (f"{chosen.name} is only read" if chosen else "its ending names no format"),
            f"End the name with one of {listing(format.endings[0] for format in FORMATS if format.write)}.",
        )
    if path.suffix.lower() in (".bz2", ".xz", *chosen.never_written_as):
        raise TuneforkError(f"cannot write {path} as {path.suffix}", f"End the name with {chosen.endings[0]}.")
    return chosen


def open_writer(
    path: Location,
    format: str | None = None,
    inputs: Iterable[Location] = (),
    *,
    shards: int | None = None,
    schema: pa.Schema | None = None,
    before_rename: Callable[[Path], None] | None = None,
) -> AbstractContextManager[Writer]:
    """A writer whose files take their names only if the block ends without error.

    A header needs every column, and shards of equal size need the count of rows. Where these are not known from
    `schema`, rows wait in a temporary file until the block ends. `before_rename` is as for `atomic_file`.
    """
    return _open_writer(Path(path), check_output(path, format, inputs, shards=shards), shards, schema, before_rename)


@contextmanager
def _open_writer(
    path: Path,
    chosen: Format,
    shards: int | None,
    schema: pa.Schema | None = None,
    before_rename: Callable[[Path], None] | None = None,
) -> Iterator[Writer]:
    paths = _shard_paths(path, shards)
    with _atomic_set(paths, before_rename) as partials, full_disk_explained(path):
        if len(paths) == 1 and (schema is not None or not chosen.needs_columns):
            with _open_file(chosen, partials[0], paths[0], schema or pa.schema([])) as write:
                yield Writer(write, paths)
        else:
            with tempfile.TemporaryFile(dir=partials[0].parent) as spool:
                waiting = _Waiting(spool, schema, chosen)
                writer = Writer(waiting.add, paths)
                yield writer
                waiting.rewind()
                for index, (partial, file) in enumerate(zip(partials, paths, strict=True)):
                    with _open_file(chosen, partial, file, waiting.schema) as write:
                        for chunk in waiting.take(len(range(index, writer.rows, len(paths)))):
                            write(chunk)
    if shards:
        _warn_of_older_shards(paths)


@contextmanager
def _atomic_set(paths: Sequence[Path], before_rename: Callable[[Path], None] | None) -> Iterator[list[Path]]:
    """Several files cannot take their names at one stroke. While they do, the first is missing, so that a kill leaves
    a set that is plainly incomplete, and never one of old and new shards."""
    if len(paths) == 1:
        with atomic_file(paths[0], before_rename=before_rename) as partial:
            yield [partial]
        return
    first = paths[0].resolve()
    remove_leftovers(first.parent, *(path.name for path in paths))
    with ExitStack() as stack:
        partials = [stack.enter_context(atomic_file(file, tidy=False)) for file in paths]
        yield partials
        for partial in partials:  # some disks say only now that they are full
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        mode = (first if first.exists() else partials[0]).stat().st_mode
        with interrupt_deferred():
            first.unlink(missing_ok=True)
            stack.close()  # from the last to the first
            with suppress(OSError):
                first.chmod(mode)


class _Waiting:
    """Chunks on disk, in a file that has no name and that only this process has written."""

    def __init__(self, file: IO[bytes], schema: pa.Schema | None, format: Format) -> None:
        self.file = file
        self._to_arrow = format.to_arrow
        self.schema = schema or pa.schema([])
        self._schema_is_known = schema is not None
        self._rest: Chunk = []

    def add(self, chunk: Chunk) -> None:
        if not self._schema_is_known:
            chunk = self._to_arrow(chunk) if self._to_arrow else chunk
            self.schema = widen(self.schema, as_batch(chunk).schema)
        # A pickled slice would carry the whole of the batch that it was cut from.
        pickle.dump(chunk if isinstance(chunk, list) else pa.concat_batches([chunk]), self.file)

    def rewind(self) -> None:
        self.file.seek(0)

    def take(self, rows: int) -> Iterator[Chunk]:
        while rows:
            chunk = self._rest if len(self._rest) else pickle.load(self.file)
            taken, self._rest = chunk[:rows], chunk[rows:]
            rows -= len(taken)
            yield taken


@contextmanager
def _open_file(format: Format, partial: Path, path: Path, schema: pa.Schema) -> Iterator[Write]:
    if format.is_text and (binary := [field.name for field in schema if type_name(field.type).endswith("bytes")]):
        note(f"{path}: in {listing(binary)}, bytes that are not UTF-8 are written as 'base64:...'.")
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(partial.open("wb"))
        if path.suffix.lower() in (".gz", ".gzip"):  # with no name or time inside, the same rows give the same bytes
            file = cast(BinaryIO, stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        yield stack.enter_context(cast(Any, format.write)(Target(file, path, schema)))


def _identity(path: Path) -> object:
    """The same for every link to a file."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _shard_paths(path: Path, shards: int | None) -> list[Path]:
    if shards is None:
        return [path]
    stem = re.sub(r"(?<=.)(\.[a-z]\w*)?(\.gz|\.gzip|\.zlib)?$", "", path.name, count=1, flags=re.IGNORECASE)
    return [path.parent / f"{stem}-{index:05}-of-{shards:05}{path.name[len(stem) :]}" for index in range(shards)]


def _warn_of_older_shards(paths: Sequence[Path]) -> None:
    bare = SHARD_NUMBER.sub("-", paths[0].name)
    alike = {file.name for file in paths[0].parent.iterdir() if SHARD_NUMBER.sub("-", file.name) == bare}
    if older := sorted(alike - {path.name for path in paths}):
        warn(f"older shards lie beside the new ones, and a glob would read them too: {listing(older, most=3)}")
