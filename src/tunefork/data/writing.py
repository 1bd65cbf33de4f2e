"""The one writer: rows to any format, whole or not at all."""

import gzip
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

import pyarrow as pa

from tunefork.data.chunks import Chunk, as_batch, type_name, widen
from tunefork.data.columns import IDS
from tunefork.data.declared import declared_in, in_words, schema_in_words, with_names
from tunefork.data.files import identity, set_name, was_piped_in
from tunefork.data.formats import FORMATS, excel, format_by_ending, format_named, format_of, lines, parquet, records
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.formats.verbatim import mark_lines
from tunefork.data.objects import object_chunks
from tunefork.data.splits import SHARD_NUMBER
from tunefork.data.table import Tally
from tunefork.runtime.atomic import atomic_set, check_writable
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.progress import note
from tunefork.runtime.ranges import RANGES

Location: TypeAlias = str | os.PathLike[str]


class Writer:
    def __init__(self, write: Write, paths: list[Path], schema: pa.Schema | None, *, keeps_names: bool) -> None:
        self._write, self._schema, self._keeps_names = write, schema, keeps_names
        self.paths = paths
        self.rows = 0

    def write(self, rows: Chunk) -> None:
        """Add a list of dicts or an Arrow batch. Numbers become their names, unless the file declares those."""
        if not len(rows):
            return
        rows = with_names(rows) if isinstance(rows, list) else rows
        if not self._keeps_names:
            rows = in_words(rows, declared_in(self._schema or getattr(rows, "schema", pa.schema([]))))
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
    tally = Tally()
    with open_writer(path, format, shards=shards, raw=raw) as writer:
        for chunk in object_chunks(rows, tally, "rows"):
            writer.write(chunk)
    if tally.empty:
        note(f"{path}: empty rows skipped: {tally.empty:,}.")
    return writer.rows


def check_output(
    path: Location,
    format: str | None = None,
    inputs: Iterable[Location] = (),
    *,
    shards: int | None = None,
    lossless: bool = False,
) -> Format:
    """Return the format of an output, or refuse it before the work that it is to hold.

    The arguments `inputs` and `lossless` are those of `check_replaceable`.
    """
    path = Path(path)
    if str(path) == "-":
        raise TuneforkError("cannot write rows to standard output", "Give the name of a file, such as rows.jsonl.")
    if shards is not None and not (isinstance(shards, Integral) and RANGES["shards"].holds(shards)):
        raise TuneforkError(f"--shards is {shards!r}", f"It must be a whole number {RANGES['shards']}.")
    files = _shard_paths(path, shards)
    check_replaceable(*files, inputs=inputs, lossless=lossless)
    if shards:
        _refuse_older_shards(files)
    chosen = format_named(format) if format else format_by_ending(path)
    if chosen is None or chosen.write is None:
        raise TuneforkError(
            f"cannot write {path}: " + (f"{chosen.name} is only read" if chosen else "its ending names no format"),
            f"End the name with one of {listing(format.endings[0] for format in FORMATS if format.write)}.",
        )
    if path.suffix.lower() in (".bz2", ".xz", *chosen.never_written_as):
        raise TuneforkError(f"cannot write {path} as {path.suffix}", f"End the name with {chosen.endings[0]}.")
    return chosen


def check_replaceable(*paths: Path, inputs: Iterable[Location], lossless: bool = False) -> None:
    """Refuse to write files that cannot be written, that are among the `inputs`, or that are workbooks of many sheets.

    A pipe does not tell which file feeds it, so a file with the very bytes that were piped in counts as an input,
    unless the output is `lossless`: it holds all that the input does.
    """
    read = {identity(Path(file)) for file in inputs if Path(file).exists()}
    for path in paths:
        check_writable(path)
        if not path.exists():
            continue
        if identity(path) in read or was_piped_in(path, by_content=not lossless):
            raise TuneforkError(f"{path} is also the input", "The input is never overwritten. Choose another name.")
        if len(sheets := excel.sheet_names(path)) > 1:
            raise TuneforkError(
                f"{path} has the sheets {listing(sheets)}, and writing it would lose them all",
                "Choose another name, or delete the workbook first.",
            )


@contextmanager
def open_writer(
    path: Location,
    format: str | None = None,
    inputs: Iterable[Location] = (),
    *,
    shards: int | None = None,
    schema: pa.Schema | None = None,
    lossless: bool = False,
    raw: bool = False,
    before_rename: Callable[[Path], None] | None = None,
) -> Iterator[Writer]:
    """Yield a writer whose files take their names only if the block ends without error.

    A header needs every column, and shards of equal size need the count of rows. Where these are not known from
    `schema`, rows wait in a temporary file until the block ends. `before_rename` is called with the complete file just
    before it takes its name; if it raises, nothing is published.
    """
    chosen = check_output(path, format, inputs, shards=shards, lossless=lossless)
    if raw and chosen is not records.TFRECORD:
        raise TuneforkError(f"raw is for TFRecord, but {path} is {chosen.name}", "End the name with .tfrecord.")
    chosen, paths = records.RAW_TFRECORD if raw else chosen, _shard_paths(Path(path), shards)
    given, keeps_names = schema, chosen is parquet.PARQUET
    if schema is not None and not keeps_names and (declared := declared_in(schema)):
        schema = schema_in_words(schema, declared)
    with atomic_set(paths) as partials, full_disk_explained(Path(path)):
        if len(paths) == 1 and (schema is not None or not chosen.needs_columns):
            output = _open_file(chosen, partials[0], paths[0], schema or pa.schema([]))
        else:
            output = _open_spool(chosen, partials, paths, schema)
        with output as write:
            yield Writer(write, paths, given, keeps_names=keeps_names)
        if before_rename:
            before_rename(partials[0])


@contextmanager
def _open_spool(format: Format, partials: list[Path], paths: list[Path], given: pa.Schema | None) -> Iterator[Write]:
    """Keep the rows in a temporary file that only this process has written, and fill the files when the block ends."""
    schema, rows = given or pa.schema([]), 0

    def keep(chunk: Chunk) -> None:
        nonlocal schema, rows
        rows += len(chunk)
        if given is None:
            chunk = as_batch(chunk) if format.writes_arrow else chunk
            schema = widen(schema, as_batch(chunk).schema)
        # A pickled slice would carry the whole of the batch that it was cut from.
        pickle.dump(chunk if isinstance(chunk, list) else pa.concat_batches([chunk]), spool)

    with tempfile.TemporaryFile(dir=partials[0].parent) as spool:
        yield keep
        spool.seek(0)
        rest: Chunk = []
        for index, (partial, path) in enumerate(zip(partials, paths, strict=True)):
            wanted = len(range(index, rows, len(paths)))
            with _open_file(format, partial, path, schema) as write:
                while wanted:
                    chunk = rest if len(rest) else pickle.load(spool)
                    write(chunk[:wanted])
                    rest, wanted = chunk[wanted:], max(0, wanted - len(chunk))


@contextmanager
def _open_file(format: Format, partial: Path, path: Path, schema: pa.Schema) -> Iterator[Write]:
    if format.is_text and (binary := [field.name for field in schema if type_name(field.type).endswith("bytes")]):
        note(f"{path}: in {listing(binary)}, bytes that are not UTF-8 are written as 'base64:...'.")
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(partial.open("wb"))
        if path.suffix.lower() in (".gz", ".gzip"):  # with no name or time inside, the same rows give the same bytes
            file = cast(BinaryIO, stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        yield stack.enter_context(cast(Any, format.write)(Target(file, path, schema)))
    if format.proofread:
        format.proofread(partial, schema.names)
    elif format is lines.PLAIN_TEXT and IDS not in schema.names:
        mark_lines(partial, lambda source: format_of(source) is not format or IDS in format.read(source).schema.names)


def _shard_paths(path: Path, shards: int | None) -> list[Path]:
    if shards is None:
        return [path]
    stem = re.sub(r"(?<=.)(\.[a-z]\w*)?(\.gz|\.gzip|\.zlib)?$", "", path.name, count=1, flags=re.IGNORECASE)
    return [path.parent / f"{stem}-{index:05}-of-{shards:05}{path.name[len(stem) :]}" for index in range(shards)]


def _refuse_older_shards(paths: Sequence[Path]) -> None:
    folder, name = paths[0].parent, set_name(paths[0])
    shards = {file for file in folder.glob("*-of-*") if SHARD_NUMBER.search(file.name) and set_name(file) == name}
    if older := sorted(file.name for file in shards - {*paths}):
        raise TuneforkError(
            f"{folder} holds another set of shards of {name}: {listing(older, most=4)}",
            "The two sets could not be read apart. Delete those files, or choose another name.",
        )
