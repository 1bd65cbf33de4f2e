"""TFRecord, whose codec is in `data.tfrecord`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from tunefork.data.chunks import Chunk, as_batch, conform
from tunefork.data.formats.base import Format, Target, Write, note_mixed_columns
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.tfrecord.format import TFRecordWriter, looks_like_tfrecord, read_tfrecord


@dataclass(frozen=True)
class RecordOptions(ReadOptions):
    """The options that only the library has."""

    schema: Any = None
    raw: bool = False


def read_shards(sources: Sequence[Source]) -> Part:
    options = sources[0].options
    schema, raw = (options.schema, options.raw) if isinstance(options, RecordOptions) else (None, False)

    def start() -> tuple[Iterator[pa.RecordBatch], list[int]]:
        losses: list[int] = []
        paths = [source.path for source in sources]
        skip = options.skip_damaged
        return read_tfrecord(paths, skip_damaged=skip, on_loss=losses.append, schema=schema, raw=raw), losses

    # Starting a pass means reading the files through for their columns. So the pass that finds the schema is kept
    # for the first reader who goes beyond its first batch.
    begun = [start()]
    first = next(begun[0][0], None)

    def chunks(tally: Tally) -> Iterator[Chunk]:
        if first is not None:
            yield first
        already_read = bool(begun)
        batches, losses = begun.pop() if begun else start()
        for batch in islice(batches, 0 if already_read else 1, None):
            tally.damaged = sum(losses)
            yield batch
        tally.damaged = sum(losses)

    return Part(pa.schema([]) if first is None else first.schema, chunks, has_rows=first is not None)


@contextmanager
def write(target: Target, raw: bool = False) -> Iterator[Write]:
    writer = TFRecordWriter(target.file, "zlib" if target.path.suffix.lower() == ".zlib" else None, raw=raw)
    mixed = pa.schema([])

    def write_chunk(chunk: Chunk) -> None:
        nonlocal mixed
        batch = conform(chunk, target.schema) if target.schema.names else as_batch(chunk)
        mixed = batch.schema if any(field.metadata for field in batch.schema) else mixed
        writer.write(batch)

    yield write_chunk
    writer.close()
    note_mixed_columns(target.path, mixed)


TFRECORD = Format(
    "tfrecord",
    (".tfrecord", ".tfrecords", ".tfrec"),
    lambda source: read_shards([source]),
    write,
    lambda source: looks_like_tfrecord(source.path),
    read_shards=read_shards,
    is_text=False,
    needs_columns=False,
    never_written_as=(),
)
RAW_TFRECORD = replace(TFRECORD, write=partial(write, raw=True))
