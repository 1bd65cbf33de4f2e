"""The bytes of compressed shards, kept in a temporary file so that a later pass need not inflate them again."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

from tunefork.data.tfrecord.compression import compression_of, read_chunks

MOST_BYTES = 2**31
MOST_OF_FREE_SPACE = 0.25


class Inflated:
    """A shard is kept once it has been read to its end. One that is broken or finds no room is inflated again."""

    def __init__(self) -> None:
        self._spans: dict[Path, list[tuple[int, int]]] = {}  # the start and size of each chunk in the file
        self._end, self._is_full, self._lock = 0, False, threading.Lock()

    def chunks(self, path: Path) -> Iterator[bytes]:
        """As `read_chunks`. Several threads may each read a shard."""
        if path in self._spans:
            return map(self._read, self._spans[path])
        return self._keeping(path) if compression_of(path) else read_chunks(path)

    def _keeping(self, path: Path) -> Iterator[bytes]:
        spans = []
        for chunk in read_chunks(path):
            spans.append(self._write(chunk))
            yield chunk
        if None not in spans:
            self._spans[path] = list(filter(None, spans))

    def _write(self, chunk: bytes) -> tuple[int, int] | None:
        with self._lock:
            try:
                if not self._is_full and self._end + len(chunk) <= self._room:
                    start = self._file.seek(self._end)
                    if self._file.write(chunk) == len(chunk):
                        self._end += len(chunk)
                        return start, len(chunk)
            except OSError:  # a full disk, or no temporary folder
                pass
            self._is_full = True
            return None

    def _read(self, span: tuple[int, int]) -> bytes:
        with self._lock:
            self._file.seek(span[0])
            return self._file.read(span[1])

    @cached_property
    def _room(self) -> float:
        return min(MOST_BYTES, MOST_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, file.close)
        return file
