"""TFRecord for the general reader and writer. The codec, and numba with it, is imported only once it is used."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tunefork.data.tfrecord.ahead import ahead
from tunefork.data.tfrecord.compression import WINDOW_BITS
from tunefork.data.tfrecord.compression import looks_like_tfrecord as looks_like_tfrecord
from tunefork.runtime.errors import TuneforkError

if TYPE_CHECKING:
    import pyarrow as pa

    from tunefork.data.tfrecord.schema import Schema

_PART_BYTES = 2**22
_BYTES_AROUND_A_CELL = 64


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
        yield from map(decode_raw, ahead(read_records(paths, damage)))
        return
    if schema is None:
        for examples in ahead(read_examples(paths, Damage(skip_damaged, quiet=True))):
            survey.add(examples)
    columns = survey.columns()
    for examples in ahead(read_examples(paths, damage)):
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
        # One part is checksummed, compressed and written while the next is encoded.
        self._thread = ThreadPoolExecutor(1, "tunefork-tfrecord")
        self._storing: Future[None] | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        weight = batch.nbytes + _BYTES_AROUND_A_CELL * len(batch) * batch.num_columns
        rows = max(1, len(batch) * _PART_BYTES // max(1, weight))
        for start in range(0, len(batch), rows):
            payloads = self._encoder.encode(batch.slice(start, rows), self._rows + 1)
            self._wait()
            self._storing = self._thread.submit(self._store, payloads, self._rows + 1)
            self._rows += len(payloads)

    def close(self) -> None:
        self._thread.shutdown()
        self._wait()
        if self._deflater:
            self._file.write(self._deflater.flush())
            self._deflater = None
        self._encoder.finish()

    def _wait(self) -> None:
        if self._storing:
            self._storing.result()

    def _store(self, payloads: pa.LargeBinaryArray, first_row: int) -> None:
        from tunefork.data.tfrecord.encode import frame_records

        framed = frame_records(payloads, first_row)
        self._file.write(self._deflater.compress(framed) if self._deflater else framed)
