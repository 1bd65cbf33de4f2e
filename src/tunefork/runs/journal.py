"""A file that a long run adds its results to, so that a later run need not compute them again.

It is `_MAGIC` and then records, each a length, a checksum and its content. The first holds the header, in JSON: the
rows, models and settings that a later run must share. Each of the others holds some results, as an Arrow stream of one
column. Together they are one sequence, however it was cut.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from tunefork.data.checksums import checksum, table_checksum
from tunefork.data.table import Table
from tunefork.data.values import json_ready
from tunefork.models.loading import model_checksum
from tunefork.runs.settings import differences
from tunefork.runtime.atomic import atomic_file
from tunefork.runtime.errors import TuneforkError, check_format_version
from tunefork.runtime.options import Options

Dispatch: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""Returns `work(items)`, a list or a flat array for each item, perhaps from a journal or from another process."""

FORMAT_VERSION = 2
ROWS_ASKED = 2  # of the first rows, whose answers identify a user's function
_MAGIC = b"tunefork journal\n"
_FRAME = struct.Struct("<QI")
_CHANGED = {
    "model": "The weights of --model have changed.",
    "against": "The weights of --against have changed.",
    "tokenizer": "The tokens of --tokenizer have changed.",
    "against_tokenizer": "The tokens of --against-tokenizer have changed.",
    "chat": "The chat template has changed, or the rows were not read as conversations.",
    "labels": "The labels of --model have changed.",
    "function": "The code of --model has changed.",
    "answers": "The answers of --model to the first rows have changed.",
}
_NOT_SETTINGS = (*_CHANGED, "data", "out", "report", "work_dir", "resume", "device", "batch_size")
_PROBE = "The  Film wasn't Good:\n1234 Café 好"  # one vocabulary can go with other rules for case, spaces and the start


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


def header_of(
    command: str, options: Options, table: Table, models: Mapping[str, Any], last_row: int | None
) -> dict[str, Any]:
    """Describe a run. `models` has a loaded model, a tokenizer or a checksum under some of the names in `_CHANGED`."""
    settings = {name: value for name, value in options.values().items() if name not in _NOT_SETTINGS}
    return {
        "command": command,
        "settings": json_ready(settings | {"data": table_checksum(table, last_row)}),
        "models": {name: _checksum_of(part) for name, part in models.items()},
    }


def changes(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A sentence for each difference between two headers. A checksum that is stored as None is not known."""
    if stored["command"] != now["command"]:
        return [f"It is a run of `tunefork {stored['command']}`."]
    settings = dict(now["settings"])
    if stored["settings"].get("limit") != settings["limit"]:
        del settings["data"]  # the two checksums cover other rows
    changed = [name for name in _CHANGED if stored["models"].get(name, "") not in (None, now["models"].get(name, ""))]
    return differences(stored["settings"], settings) + [_CHANGED[name] for name in changed]


def answers_checksum(probabilities: Any) -> str:
    """A checksum of a function's answers, rounded so that another machine gives the same."""
    return checksum([ascii(np.round(probabilities, 2).tolist()).encode()])


def _checksum_of(part: Any) -> str:
    if not hasattr(part, "get_vocab"):
        return part if isinstance(part, str) else model_checksum(part)
    vocabulary = part.get_vocab()
    lines = sorted(vocabulary, key=vocabulary.get)
    with suppress(Exception):  # which is what a tokenizer without an unknown token raises
        lines.append(str(part(_PROBE, verbose=False)["input_ids"]))
    return checksum(["\n".join(lines).encode(errors="replace")])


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
        if header["command"] == "generate":  # the rest of its rows get the lengths that its first ones had
            header["lengths"] = "percentile"
            settings["template"] = None if settings["template"] == "{text}" else settings["template"]
        if header["command"] == "classify" and "result" in header:
            header["result"]["off_topic"] = None
    if header.get("command") == "score":  # a later version may have no such key
        header["settings"] = {"prefix": None, "per_word": False} | header["settings"]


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
