"""TFRecord, whose codec is in `data.tfrecord`. The codec is imported only once it is used, since it needs numba."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from tunefork.data.chunks import Chunk, as_batch, conform
from tunefork.data.formats.base import Format, Target, Write, note_mixed_columns
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.tfrecord.compression import looks_like_tfrecord


@dataclass(frozen=True)
class RecordOptions(ReadOptions):
    """The options that only the library has."""

    schema: Any = None
    raw: bool = False


def read_shards(sources: Sequence[Source]) -> Part:
    from tunefork.data.tfrecord.format import TFRecordReader

    options = sources[0].options
    schema, raw = (options.schema, options.raw) if isinstance(options, RecordOptions) else (None, False)
    paths = [source.path for source in sources]
    reader = TFRecordReader(paths, skip_damaged=options.skip_damaged, schema=schema, raw=raw)

    def chunks(tally: Tally) -> Iterator[Chunk]:
        def count(lost: int) -> None:
            tally.damaged += lost

        return reader.batches(on_loss=count)

    return Part(reader.schema, chunks, reader.has_records)


@contextmanager
def write(target: Target, raw: bool = False) -> Iterator[Write]:
    from tunefork.data.tfrecord.format import TFRecordWriter

    mixed = pa.schema([])

    def write_chunk(chunk: Chunk) -> None:
        nonlocal mixed
        batch = conform(chunk, target.schema) if target.schema.names else as_batch(chunk)
        mixed = batch.schema if any(field.metadata for field in batch.schema) else mixed
        writer.write(batch)

    with TFRecordWriter(target.file, "zlib" if target.path.suffix.lower() == ".zlib" else None, raw=raw) as writer:
        yield write_chunk
    note_mixed_columns(target.path, mixed)


TFRECORD = Format(
    "tfrecord",
    (".tfrecord", ".tfrecords", ".tfrec"),
    lambda source: read_shards([source]),
    write,
    lambda source: looks_like_tfrecord(source.path),
    read_shards=read_shards,
    is_text=False,
    to_arrow=as_batch,
    needs_columns=False,
    never_written_as=(),
)
RAW_TFRECORD = replace(TFRECORD, write=partial(write, raw=True))
