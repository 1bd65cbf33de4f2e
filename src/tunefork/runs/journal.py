"""A file that a long run adds its results to, so that a later run need not compute them again.

It is `_MAGIC` and then records, each a length, a checksum and its content. The first holds the header, in JSON. Each
of the others holds some results, as an Arrow stream of one column. Together they are one sequence, however it was cut.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from tunefork.data.checksums import checksum
from tunefork.runtime.atomic import atomic_file
from tunefork.runtime.errors import TuneforkError, check_format_version

Dispatch: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""Gives `work(items)`: a list or a flat array for each item. They may come from a journal or from another process."""

FORMAT_VERSION = 2
ROWS_ASKED = 2  # of the first rows, whose answers identify a user's function
_MAGIC = b"tunefork journal\n"
_FRAME = struct.Struct("<QI")


@dataclass
class Journal:
    path: Path
    header: dict[str, Any]
    end: int  # of the last record that was read or written

    @classmethod
    def create(cls, path: Path, header: Mapping[str, Any]) -> "Journal":
        header = {"format_version": FORMAT_VERSION, **header}
        with atomic_file(path) as partial, partial.open("wb") as file:
            file.write(_MAGIC)
            _write_record(file, json.dumps(header).encode())
            return cls(path, header, file.tell())

    @classmethod
    def open(cls, path: Path) -> "Journal":
        with path.open("rb") as file:
            content = _read_record(file) if file.read(len(_MAGIC)) == _MAGIC else None
            if content is None:
                raise TuneforkError(f"{path} is damaged", "Delete it, or leave out --resume, to start again.")
            journal = cls(path, json.loads(content), file.tell())
        _migrate(journal)
        advice = "Upgrade tunefork to go on with this run."
        check_format_version(path, journal.header["format_version"], FORMAT_VERSION, advice)
        return journal

    def replay(self) -> Iterator[Any]:
        """The stored results, up to the first record that is torn or damaged. Those of float32 are arrays."""
        while True:
            with self.path.open("rb") as file:
                file.seek(self.end)
                if (content := _read_record(file)) is None:
                    return
                self.end = file.tell()
            results = pa.ipc.open_stream(content).read_next_batch()[0]
            are_arrays = results.type == pa.list_(pa.float32())
            yield from results.to_numpy(zero_copy_only=False) if are_arrays else results.to_pylist()

    def append(self, results: Sequence[Any]) -> None:
        """Add results after those that were replayed, in the place of whatever follows them."""
        batch, stream = pa.record_batch({"result": pa.array(results)}), pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        with self.path.open("rb+") as file:
            file.truncate(file.seek(self.end))
            _write_record(file, stream.getvalue())
            self.end = file.tell()


def answers_checksum(probabilities: Any) -> str:
    """A checksum of a function's answers, rounded so that another machine gives the same."""
    return checksum([ascii(np.round(probabilities, 2).tolist()).encode()])


def _migrate(journal: Journal) -> None:
    """Bring an older header up to date. Version 1 had null for a default, and knew a function by its name alone."""
    header, usual = journal.header, {"passes": 7, "repeats": 1, "mask_rate": 0.15, "random_rate": 0.1, "keep_rate": 0.1}
    if header["format_version"] == 1:
        header["format_version"], settings = 2, header["settings"]
        settings |= {name: value for name, value in usual.items() if settings.get(name, value) is None}
        if "tokenizer" not in header["models"]:  # a finished journal has no answers to compare, so its run is repeated
            answers = answers_checksum(list(islice(replace(journal).replay(), ROWS_ASKED)))
            header |= {"models": {"function": None, "answers": answers}, "files": None}
        header["models"]["labels"] = None


def _write_record(file: BinaryIO, content: bytes) -> None:
    file.write(_FRAME.pack(len(content), zlib.crc32(content)))
    file.write(content)


def _read_record(file: BinaryIO) -> bytes | None:
    frame = file.read(_FRAME.size)
    length, crc = _FRAME.unpack(frame) if len(frame) == _FRAME.size else (0, 0)
    if not 0 < length <= os.fstat(file.fileno()).st_size - file.tell():
        return None
    content = file.read(length)
    return content if zlib.crc32(content) == crc else None
