"""TFRecord, whose codec is in `data.tfrecord`. The codec is imported only once it is used, since it needs numba."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.options import ReadOptions
from tunefork.data.source import Source
from tunefork.data.table import Part
from tunefork.data.tfrecord.compression import looks_like_tfrecord


class RecordOptions(ReadOptions):
    """The options that only the library has."""

    schema: Any = None
    raw: bool = False


def read_shards(sources: Sequence[Source]) -> Part:
    from tunefork.data.tfrecord import format

    options = sources[0].options
    schema, raw = (options.schema, options.raw) if isinstance(options, RecordOptions) else (None, False)
    return format.read([source.path for source in sources], skip_damaged=options.skip_damaged, schema=schema, raw=raw)


def write(target: Target, raw: bool = False) -> AbstractContextManager[Write]:
    from tunefork.data.tfrecord import format

    return format.write(target, raw)


TFRECORD = Format(
    "tfrecord",
    (".tfrecord", ".tfrecords", ".tfrec"),
    lambda source: read_shards([source]),
    write,
    lambda source: looks_like_tfrecord(source.path),
    read_shards=read_shards,
    is_text=False,
    writes_arrow=True,
    needs_columns=False,
    never_written_as=(),
)
RAW_TFRECORD = replace(TFRECORD, write=partial(write, raw=True))
