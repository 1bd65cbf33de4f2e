"""TFRecord for the general reader and writer. The codec, and numba with it, is imported only once it is used."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tunefork.data.tfrecord.compression import BLOCK_BYTES, WINDOW_BITS
from tunefork.data.tfrecord.compression import looks_like_tfrecord as looks_like_tfrecord
from tunefork.runtime.errors import TuneforkError

if TYPE_CHECKING:
    import pyarrow as pa

    from tunefork.data.tfrecord.schema import Schema


def read_tfrecord(
    paths: Sequence[Path],
    *,
    skip_damaged: bool = False,
    on_loss: Callable[[int], None] | None = None,
    schema: Schema | None = None,
    raw: bool = False,
) -> Iterator[pa.RecordBatch]:
    """The records of all the shards, in batches that share one Arrow schema. Files with no records give no batch.

    `read_batches` takes `schema` and `raw` under these names. A SequenceExample needs no option: each of its feature
    lists is a column of lists of lists.

    Args:
        paths: Plain, GZIP or ZLIB files. Without `schema` or `raw` they are read twice, first to find the columns.
        skip_damaged: Read past damage, with one warning a file, where the default is to refuse it.
        on_loss: Called after each damaged file with the least number of records that it lost.
        schema: The features to read, as in `{"i": "int64", "box": "float32[2,2]", "ids": "int64[]",
            "title": {"type": "text", "default": ""}}`.
        raw: Give each record's payload as it is, in the binary column `record`.
    """
    from tunefork.data.tfrecord.decode import decode, decode_raw
    from tunefork.data.tfrecord.examples import read_examples
    from tunefork.data.tfrecord.records import Damage, read_records
    from tunefork.data.tfrecord.survey import Survey

    survey = Survey(schema, raw=raw)
    damage = Damage(skip_damaged, on_loss)
    if raw:
        yield from map(decode_raw, read_records(paths, damage))
        return
    if schema is None:
        for examples in read_examples(paths, Damage(skip_damaged, quiet=True)):
            survey.add(examples)
    columns = survey.columns()
    for examples in read_examples(paths, damage):
        if schema is not None:
            survey.add(examples)
        yield from decode(examples, columns)
    survey.warn_of_absent_features()


class TFRecordWriter:
    """Writes each row as an `Example`, or as a `SequenceExample` if a column holds lists of lists.

    With `raw`, which `write_rows` takes under that name, the rows' only column holds the records' bytes.
    Whatever TFRecord cannot hold as it is gets a warning or is refused. `close` leaves `file` open.
    """

    def __init__(self, file: BinaryIO, compression: str | None = None, *, raw: bool = False) -> None:
        from tunefork.data.tfrecord.encode import ExampleEncoder, RawEncoder

        if compression is not None and compression not in WINDOW_BITS:
            raise TuneforkError(f"unknown compression {compression!r}", "TFRecord files take 'gzip' or 'zlib'.")
        self._file = file
        self._deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        self._encoder = RawEncoder() if raw else ExampleEncoder()
        self._rows = 0

    def write(self, batch: pa.RecordBatch) -> None:
        from tunefork.data.tfrecord.encode import frame_records

        rows = max(1, len(batch) * 4 * BLOCK_BYTES // max(1, batch.nbytes + 64 * len(batch) * batch.num_columns))
        for start in range(0, len(batch), rows):
            part = batch.slice(start, rows)
            framed = frame_records(self._encoder.encode(part, self._rows + 1), self._rows + 1)
            self._file.write(self._deflater.compress(framed) if self._deflater else framed)
            self._rows += len(part)

    def close(self) -> None:
        if self._deflater:
            self._file.write(self._deflater.flush())
            self._deflater = None
        self._encoder.finish()
