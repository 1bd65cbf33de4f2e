"""TFRecord files to Arrow batches and back. Importing this loads the codec, and numba with it."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, zip_longest
from pathlib import Path

import pyarrow as pa

from tunefork.data.chunks import Chunk, as_batch, conform
from tunefork.data.formats.base import Target, Write, note_mixed_columns
from tunefork.data.table import Part, Tally
from tunefork.data.tfrecord.compression import read_chunks
from tunefork.data.tfrecord.decode import RAW_COLUMN, decode, decode_raw, read_examples
from tunefork.data.tfrecord.encode import ExampleEncoder, frame_records, raw_payloads
from tunefork.data.tfrecord.inflated import Inflated
from tunefork.data.tfrecord.records import Damage, ahead, read_records
from tunefork.data.tfrecord.schema import Schema
from tunefork.data.tfrecord.survey import Survey
from tunefork.runtime.progress import warn

_SHARDS_AT_ONCE = 4
_PART_BYTES = 2**22
_BYTES_AROUND_A_CELL = 64


def read(paths: Sequence[Path], *, skip_damaged: bool = False, schema: Schema | None = None, raw: bool = False) -> Part:
    """The records of plain, GZIP or ZLIB shards, in batches that share one Arrow schema.

    The options are those of `read_batches`. Without `schema` or `raw` the files are read through here, to find the
    columns, and compressed ones are inflated only that once. Each feature list of a SequenceExample is a column of
    lists of lists.
    """
    damage = partial(Damage, skip_damaged, report=cache(warn))  # each warning once, however many passes
    survey, chunks = Survey(schema, raw=raw), Inflated().chunks if schema is None else read_chunks
    if schema is None and not raw:
        for first in range(0, len(paths), _SHARDS_AT_ONCE):
            some = paths[first : first + _SHARDS_AT_ONCE]
            streams = [ahead(read_examples([path], damage(), chunks)) for path in some]
            for examples in filter(None, chain.from_iterable(zip_longest(*streams))):
                survey.add(examples)
    columns = survey.columns()

    def batches(tally: Tally) -> Iterator[pa.RecordBatch]:
        if raw:
            yield from map(decode_raw, ahead(read_records(paths, damage(tally))))
            return
        for examples in ahead(read_examples(paths, damage(tally), chunks)):
            if schema is not None:
                survey.add(examples)
            yield from decode(examples, columns)
        survey.warn_of_absent_features()

    types = {RAW_COLUMN: pa.binary()} if raw else {column.name: column.type for column in columns}
    has_rows = any(read_records(paths, damage()) if raw or schema is not None else columns)
    return Part(pa.schema(types), batches, has_rows)


@contextmanager
def write(target: Target, raw: bool) -> Iterator[Write]:
    """Write each row as an `Example`, or as a `SequenceExample` if a column holds lists of lists.

    With `raw`, the rows' only column holds the records' bytes. Whatever TFRecord cannot hold as it is gets a warning
    or is refused.
    """
    deflater = zlib.compressobj() if target.path.suffix.lower() == ".zlib" else None
    encoder, mixed, next_row = ExampleEncoder(), pa.schema([]), 1
    storing: list[Future[None]] = []

    def store(payloads: pa.LargeBinaryArray, first_row: int) -> None:
        framed = frame_records(payloads, first_row)
        target.file.write(deflater.compress(framed) if deflater else framed)

    def write_chunk(chunk: Chunk) -> None:
        nonlocal mixed, next_row
        batch = conform(chunk, target.schema) if target.schema.names else as_batch(chunk)
        mixed = batch.schema if any(field.metadata for field in batch.schema) else mixed
        weight = batch.nbytes + _BYTES_AROUND_A_CELL * len(batch) * batch.num_columns
        rows = max(1, len(batch) * _PART_BYTES // max(1, weight))
        for start in range(0, len(batch), rows):
            payloads = (raw_payloads if raw else encoder.encode)(batch.slice(start, rows), next_row)
            if storing:
                storing.pop().result()
            storing.append(thread.submit(store, payloads, next_row))
            next_row += len(payloads)

    # One part is checksummed, compressed and written while the next is encoded.
    with ThreadPoolExecutor(1, "tunefork-tfrecord") as thread:
        yield write_chunk
    if storing:
        storing.pop().result()
    if deflater:
        target.file.write(deflater.flush())
    encoder.finish()
    note_mixed_columns(target.path, mixed)
