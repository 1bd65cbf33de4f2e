"""A file as blocks of verified records, and what happens to the records that fail."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tunefork.data.files import name_of
from tunefork.data.table import Tally
from tunefork.data.tfrecord import frames
from tunefork.data.tfrecord.compiled import Bytes, Ints
from tunefork.data.tfrecord.compression import (
    BLOCK_BYTES,
    HEADER_BYTES,
    BrokenStreamError,
    compression_of,
    looks_like_tfrecord,
    read_chunks,
)
from tunefork.data.tfrecord.frames import FRAME_BYTES, MAX_RECORD_BYTES
from tunefork.runtime.errors import TuneforkError, counted
from tunefork.runtime.progress import warn

T = TypeVar("T")
Read = Callable[[Path], Iterator[bytes]]

MAX_SKIPPED_BYTES = MAX_RECORD_BYTES
"""How much of a compressed file is inflated in search of the next sound record."""
FILE, NUMBER, OFFSET = range(3)


@dataclass(frozen=True)
class Block:
    """Payloads, as spans of one buffer. `places` has a row for each: its FILE in `paths`, NUMBER and OFFSET."""

    data: Bytes
    starts: Ints
    ends: Ints
    places: Ints
    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, records: Any) -> "Block":
        return replace(self, starts=self.starts[records], ends=self.ends[records], places=self.places[records])

    def place(self, record: int) -> str:
        file, number, offset = self.places[record]
        return describe_place(self.paths[file], number, offset)


def describe_place(path: Path, number: int, offset: int) -> str:
    unpacked = " once decompressed" if compression_of(path) else ""
    return f"{name_of(path)}, record {number:,}, byte {offset:,}{unpacked}"


@dataclass
class Damage:
    """Refuses damage, or with `skip` counts it and reports it once a file."""

    skip: bool = False
    tally: Tally = field(default_factory=Tally)
    report: Callable[[str], None] | None = warn
    _lost: int = 0
    _first: str = ""
    _lost_the_rest: bool = False

    def found(self, cause: str, place: Callable[[], str], records: int = 1, *, and_the_rest: bool = False) -> None:
        if not self.skip:
            raise TuneforkError(
                f"{cause} ({place()})",
                "The file was damaged, or was not written or copied to its end.",
                "Fetch it again, or pass --skip-damaged to read the records that are sound.",
            )
        self._first = self._first or f"{cause} ({place()})"
        self._lost += records
        self._lost_the_rest |= and_the_rest

    def end_file(self) -> None:
        if self._first and self.report:
            rest = ", and whatever followed the break in the compressed stream" if self._lost_the_rest else ""
            lost = counted(self._lost, "damaged record")
            self.report(f"skipped at least {lost}{rest}; first, {self._first}")
            self.tally.damaged += self._lost
        self._lost, self._first, self._lost_the_rest = 0, "", False


def read_records(paths: Sequence[Path], damage: Damage) -> Iterator[Block]:
    for file in range(len(paths)):
        yield from Scanner(paths, file, damage).blocks()
        damage.end_file()


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, making each in a second thread while the caller uses the one before. None may not be an item.

    The kernels, zlib and file reads all release the interpreter's lock, so the two threads do run at once.
    """
    with ThreadPoolExecutor(1, "tunefork-tfrecord") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class Scanner:
    """Finds the sound records of `paths[file]`, a few megabytes at a time."""

    def __init__(self, paths: Sequence[Path], file: int, damage: Damage, read: Read = read_chunks) -> None:
        self.paths, self.file, self.damage = paths, file, damage
        self.is_compressed = compression_of(paths[file]) is not None
        self.chunks = ahead(read(paths[file])) if self.is_compressed else read(paths[file])
        self.data: Bytes = np.empty(0, np.uint8)
        self.base = 0  # where `data` starts in the file
        self.at = 0  # where the next frame starts in `data`
        self.number = 1
        self.searched_to = 0
        self.broken = ""

    def blocks(self) -> Iterator[Block]:
        while True:
            bounds = np.empty((len(self.data) - self.at) // FRAME_BYTES + 1, np.int64)
            count, verdict, size = frames.scan(self.data, self.at, bounds)
            if count:
                yield self._take(bounds[: count + 1])
            if verdict == frames.TOO_LONG:
                length = int.from_bytes(self.data[self.at : self.at + 8].tobytes(), "little")
                raise TuneforkError(
                    f"a record of {length:,} bytes is over the limit of {MAX_RECORD_BYTES:,} ({self._place()})",
                    "Write the data as smaller records.",
                )
            if verdict == frames.INCOMPLETE and self._fill(size):
                continue
            if verdict == frames.INCOMPLETE and self.broken:
                self.damage.found(self.broken, self._place, int(self.at < len(self.data)), and_the_rest=True)
                return
            if self.at == len(self.data):
                return
            self.damage.found(self._cause(verdict), self._place)
            self._skip(size)
            self.number += 1

    def _cause(self, verdict: int) -> str:
        if verdict == frames.BAD_LENGTH and self.number == 1 and not looks_like_tfrecord(self.paths[self.file]):
            return "the file is not TFRecord, or its start is destroyed"
        return _CAUSES[verdict]

    def _place(self) -> str:
        return describe_place(self.paths[self.file], self.number, self.base + self.at)

    def _take(self, bounds: Ints) -> Block:
        count = len(bounds) - 1
        places = np.column_stack([np.full(count, self.file), self.number + np.arange(count), self.base + bounds[:-1]])
        self.at = int(bounds[-1])
        self.number += count
        return Block(self.data, bounds[:-1] + HEADER_BYTES, bounds[1:] - 4, places, self.paths)

    def _fill(self, size: int) -> bool:
        """Have `size` bytes ready at `at`, if the file holds that many. Memory follows bytes read, not lengths."""
        ready = len(self.data) - self.at
        if ready >= size:
            return True
        pieces: list[Any] = [self.data[self.at :].data]
        try:
            for chunk in self.chunks:
                pieces.append(chunk)
                ready += len(chunk)
                if ready >= max(size, BLOCK_BYTES):
                    break
        except BrokenStreamError as error:
            self.broken = str(error)
        if len(pieces) > 1:
            self.data = np.frombuffer(b"".join(pieces), np.uint8)
            self.base, self.at = self.base + self.at, 0
        return ready >= size

    def _skip(self, size: int) -> None:
        """Move past a damaged frame, whose header gives its `size` unless that is 0."""
        start = self.base + self.at
        if size:
            is_followed = self._fill(size + HEADER_BYTES) and frames.find_header(self.data, self.at + size) == (
                self.at + size
            )
            # A frame that is not followed by another has lost bytes, so the next may start within it. No stretch is
            # searched twice, or overlapping frames would take quadratic time.
            if is_followed or self.at + size == len(self.data) or start < self.searched_to:
                self.at = min(self.at + size, len(self.data))
                return
            self.searched_to = start + size
        self.at += 1
        while self._fill(HEADER_BYTES):
            self.at = frames.find_header(self.data, self.at)
            if self.at + HEADER_BYTES <= len(self.data):
                return
            if self.is_compressed and self.base + self.at - start > MAX_SKIPPED_BYTES:
                place = describe_place(self.paths[self.file], self.number, start)
                raise TuneforkError(
                    f"no sound record within the limit of {MAX_SKIPPED_BYTES:,} decompressed bytes ({place})",
                    "If this is a TFRecord file, decompress it first: a plain file is searched to its end.",
                )
        self.at = len(self.data)


_CAUSES = {
    frames.INCOMPLETE: "the file ends inside a record",
    frames.BAD_LENGTH: "a record's length fails its checksum",
    frames.BAD_PAYLOAD: "a record's contents fail their checksum",
}
