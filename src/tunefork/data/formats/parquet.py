"""Parquet, and the Arrow files that `datasets` saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from tunefork.data.arrow_types import check_fields, plain_batch, plain_schema
from tunefork.data.chunks import Chunk, conform
from tunefork.data.declared import declared_in, declaring
from tunefork.data.files import open_bytes
from tunefork.data.formats.arrow_sizes import check_buffers, check_pages, rows_at_once
from tunefork.data.formats.base import Format, Target, Write, note_mixed_columns
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.runtime.errors import TuneforkError

_GROUP_BYTES = 1 << 23
_ARROW_FILE, _ARROW_STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"


def read_parquet(source: Source) -> Part:
    import pyarrow.parquet as pq

    batch_rows: dict[int, int] = {}  # by row group

    def chunks(tally: Tally) -> Iterator[Chunk]:
        with _refusing(source, "Parquet"), open_bytes(source.path) as file:
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            for group in range(parquet.num_row_groups):  # one reader for all groups would keep what it has read
                if group not in batch_rows:
                    batch_rows[group] = rows_at_once(source.name, file, parquet.metadata, group)
                for batch in parquet.iter_batches(batch_rows[group], [group], use_threads=False):
                    yield _checked(batch, source)

    with _refusing(source, "Parquet"), open_bytes(source.path) as file:
        parquet = pq.ParquetFile(file)
        check_pages(source.name, file, parquet.metadata)
        return Part(plain_schema(parquet.schema_arrow, source.name), chunks, has_rows=parquet.metadata.num_rows > 0)


def read_arrow(source: Source) -> Part:
    is_checked = False  # until the first pass has ended

    def chunks(tally: Tally) -> Iterator[Chunk]:
        with _refusing(source, "Arrow"), open_bytes(source.path) as file:
            if source.start.startswith(_ARROW_FILE):
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(file)
            if not is_checked:
                check_buffers(source, reader.schema)
            yield from (_checked(batch, source) for batch in batches)

    part, info = Part.surveyed(chunks), source.path.with_name("dataset_info.json")  # as `save_to_disk` writes it
    is_checked = True
    if info.is_file() and (declared := declared_in(part.schema, info.read_bytes())):
        return replace(part, schema=declaring(part.schema, declared))
    return part


def _checked(batch: pa.RecordBatch, source: Source) -> pa.RecordBatch:
    """Check a batch's offsets and that its text is UTF-8, both of which Arrow takes on trust."""
    batch.validate(full=True)
    return plain_batch(batch, source.name)


@contextmanager
def _refusing(source: Source, format: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, UnicodeError) as error:
        raise TuneforkError(
            f"cannot read {source.name} as {format}: {error}", "It is damaged, cut short or in another format."
        ) from error


@contextmanager
def write_parquet(target: Target) -> Iterator[Write]:
    import pyarrow.parquet as pq

    group: list[pa.RecordBatch] = []
    size = 0

    def write_chunk(chunk: Chunk) -> None:
        nonlocal size
        group.append(conform(chunk, target.schema))
        size += group[-1].nbytes
        if size >= _GROUP_BYTES:
            write_group()

    def write_group() -> None:
        nonlocal size
        table = pa.Table.from_batches(group)
        writer.write_table(table, max(1, len(table) * 4 * _GROUP_BYTES // max(size, _GROUP_BYTES)))  # of long rows, few
        group.clear()
        size = 0

    check_fields(target.schema, str(target.path))
    note_mixed_columns(target.path, target.schema)
    unmarked = pa.schema([field.remove_metadata() for field in target.schema], target.schema.metadata)
    try:
        with pq.ParquetWriter(target.file, unmarked, compression="zstd") as writer:
            yield write_chunk
            if group:
                write_group()
    except pa.ArrowNotImplementedError as error:
        raise TuneforkError(f"Parquet cannot hold these rows: {error}", "JSON Lines can.") from error


def _proofread(path: Path, columns: Sequence[str]) -> None:
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        check_pages("the output", file, pq.read_metadata(file))


PARQUET = Format(
    "parquet",
    (".parquet", ".pq"),
    read_parquet,
    write_parquet,
    lambda source: source.start.startswith(b"PAR1\x15"),
    is_text=False,
    writes_arrow=True,
    proofread=_proofread,
    never_written_as=(".gz", ".gzip", ".zlib"),
)
ARROW = Format(
    "arrow",
    (".arrow", ".feather"),
    read_arrow,
    recognises=lambda source: source.start.startswith((_ARROW_FILE, _ARROW_STREAM)),
    is_text=False,
)
