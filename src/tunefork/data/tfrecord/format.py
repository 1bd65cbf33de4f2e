"""TFRecord files to Arrow batches and back. Importing this loads the codec, and numba with it."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, Literal

import pyarrow as pa

from tunefork.data.tfrecord.ahead import ahead, side_by_side
from tunefork.data.tfrecord.compression import WINDOW_BITS
from tunefork.data.tfrecord.decode import RAW_COLUMN, decode, decode_raw
from tunefork.data.tfrecord.encode import ExampleEncoder, RawEncoder, frame_records
from tunefork.data.tfrecord.examples import read_examples
from tunefork.data.tfrecord.records import Damage, read_records
from tunefork.data.tfrecord.schema import Schema
from tunefork.data.tfrecord.survey import Survey
from tunefork.runtime.progress import warn

_PART_BYTES = 2**22
_BYTES_AROUND_A_CELL = 64


class TFRecordReader:
    """The records of all the shards, in batches that share one Arrow schema, for any number of passes.

    `read_batches` takes `schema` and `raw` under these names. A SequenceExample needs no option: each of its feature
    lists is a column of lists of lists.

    Args:
        paths: Plain, GZIP or ZLIB files. Without `schema` or `raw` they are read through here, to find the columns.
        skip_damaged: Read past damage, with one warning a file, where the default is to refuse it.
        schema: The features to read, as in `{"i": "int64", "box": "float32[2,2]", "ids": "int64[]",
            "title": {"type": "text", "default": ""}}`.
        raw: Give each record's payload as it is, in the binary column `record`.
    """

    def __init__(
        self, paths: Sequence[Path], *, skip_damaged: bool = False, schema: Schema | None = None, raw: bool = False
    ) -> None:
        self._paths, self._raw, self._is_declared = paths, raw, schema is not None
        self._damage = partial(Damage, skip_damaged, report=cache(warn))  # each warning once, however many passes
        self._survey = Survey(schema, raw=raw)
        if schema is None and not raw:
            for examples in side_by_side([read_examples([path], self._damage()) for path in paths]):
                self._survey.add(examples)
        self._columns = self._survey.columns()
        self.schema = pa.schema({RAW_COLUMN: pa.binary()} if raw else {each.name: each.type for each in self._columns})
        self.has_records = any(read_records(paths, self._damage()) if raw or self._is_declared else self._columns)

    def batches(self, on_loss: Callable[[int], None] | None = None) -> Iterator[pa.RecordBatch]:
        """One pass. `on_loss` is called after each damaged file with the least number of records that it lost."""
        damage = self._damage(on_loss=on_loss)
        if self._raw:
            yield from map(decode_raw, ahead(read_records(self._paths, damage)))
            return
        for examples in ahead(read_examples(self._paths, damage)):
            if self._is_declared:
                self._survey.add(examples)
            yield from decode(examples, self._columns)
        self._survey.warn_of_absent_features()


class TFRecordWriter:
    """Writes each row as an `Example`, or as a `SequenceExample` if a column holds lists of lists.

    With `raw`, which `write_rows` takes under that name, the rows' only column holds the records' bytes.
    Whatever TFRecord cannot hold as it is gets a warning or is refused. The end of its `with` block leaves `file` open.
    """

    def __init__(
        self, file: BinaryIO, compression: Literal["gzip", "zlib"] | None = None, *, raw: bool = False
    ) -> None:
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

    def __enter__(self) -> "TFRecordWriter":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()  # it must not outlive the file
        if failure is None:
            self._wait()
            if self._deflater:
                self._file.write(self._deflater.flush())
            self._encoder.finish()

    def _wait(self) -> None:
        if self._storing:
            self._storing.result()

    def _store(self, payloads: pa.LargeBinaryArray, first_row: int) -> None:
        framed = frame_records(payloads, first_row)
        self._file.write(self._deflater.compress(framed) if self._deflater else framed)
