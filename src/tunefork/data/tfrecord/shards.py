"""Counted shards, from which any stretch of an epoch's order can be read without the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import default_rng

from tunefork.data.tfrecord import frames
from tunefork.data.tfrecord.compiled import Bytes, Ints
from tunefork.data.tfrecord.compression import HEADER_BYTES, compression_of
from tunefork.data.tfrecord.decode import read_examples
from tunefork.data.tfrecord.records import FILE, NUMBER, OFFSET, Block, Damage, describe_place, read_records
from tunefork.data.tfrecord.spans import gather, offsets_of
from tunefork.data.tfrecord.survey import Survey
from tunefork.runtime.errors import TuneforkError

WINDOW_BYTES = 2**24
_INDEX_ROW = np.dtype([("offset", np.int64), ("size", np.int32), ("number", np.uint32)])


class Shards:
    """Reads the files once, to count their sound records, show them to `survey` and note where each lies."""

    def __init__(self, paths: Sequence[Path], survey: Survey, *, raw: bool, skip_damaged: bool) -> None:
        self.paths, self.raw, self.skip_damaged = paths, raw, skip_damaged
        self.compressed = next((path for path in paths if compression_of(path)), None)
        self.counts = np.zeros(len(paths), np.int64)
        index = [np.empty(0, _INDEX_ROW)]
        for block in self._read(paths, Damage(skip_damaged), survey):
            self.counts[block.places[0, FILE]] += len(block)
            if not self.compressed:
                rows = np.empty(len(block), _INDEX_ROW)
                rows["offset"], rows["number"] = block.places[:, OFFSET], block.places[:, NUMBER]
                rows["size"] = block.ends - block.starts + frames.FRAME_BYTES
                index.append(rows)
        self.index = np.concatenate(index)
        self.firsts = offsets_of(self.counts)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def read(self, start: int, stop: int, seed: Sequence[int] | None) -> Iterator[Block]:
        """Records `start` to `stop` of the order that `seed` gives, or of the files' own order."""
        if not self.compressed:
            order = np.arange(len(self)) if seed is None else default_rng(seed).permutation(len(self))
            order = order[start:stop].copy()  # so that each worker holds only its own stretch
            windows = np.cumsum(self.index["size"][order], dtype=np.int64) // WINDOW_BYTES
            yield from map(self.fetch, np.split(order, np.flatnonzero(np.diff(windows)) + 1))
        elif seed is None:
            yield from self._stream(np.arange(len(self.paths)), start, stop)
        else:
            rng = default_rng([*seed, 1 + start])
            for window in _windows(self._stream(default_rng(seed).permutation(len(self.paths)), start, stop)):
                yield window[rng.permutation(len(window))]

    def fetch(self, records: Ints) -> Block:
        """These records, in this order, with their checksums verified again."""
        if self.compressed:
            raise TuneforkError(
                f"records cannot be fetched by index from {self.compressed}, which is compressed",
                "Iterate over the dataset, or write a plain copy with tunefork convert.",
            )
        by_place = np.argsort(records)
        rows = self.index[records[by_place]]
        files = np.searchsorted(self.firsts, records[by_place], side="right") - 1
        places = np.column_stack([files, rows["number"], rows["offset"]])
        cuts = np.flatnonzero(np.diff(files)) + 1
        pieces = zip(files[[0, *cuts]], np.split(rows, cuts), strict=True)
        data = np.concatenate([_read_frames(self.paths[file], part) for file, part in pieces])
        expected = offsets_of(rows["size"])
        bounds = np.full(len(data) // frames.FRAME_BYTES + len(expected), -1)
        frames.scan(data, 0, bounds)
        if (moved := bounds[1 : len(expected)] != expected[1:]).any():
            file, number, offset = places[moved.argmax()]
            raise _changed(describe_place(self.paths[file], number, offset))
        return Block(data, expected[:-1] + HEADER_BYTES, expected[1:] - 4, places, self.paths)[np.argsort(by_place)]

    def _stream(self, files: Ints, start: int, stop: int) -> Iterator[Block]:
        firsts = offsets_of(self.counts[files])
        passed_over = int(np.searchsorted(firsts, start, side="right")) - 1
        paths = [self.paths[file] for file in files[passed_over:]]
        at = firsts[passed_over]
        for block in self._read(paths, Damage(self.skip_damaged, report=None)):
            if at + len(block) > start:
                yield block[max(start - at, 0) : stop - at]
            at += len(block)
            if at >= stop:
                return
        raise _changed(f"{paths[-1]} or a shard before it")

    def _read(self, paths: Sequence[Path], damage: Damage, survey: Survey | None = None) -> Iterator[Block]:
        if self.raw or not (survey or damage.skip):
            yield from read_records(paths, damage)
            return
        for examples in read_examples(paths, damage):
            if survey:
                survey.add(examples)
            yield examples.block


def _read_frames(path: Path, rows: np.ndarray) -> Bytes:
    ends = rows["offset"] + rows["size"]
    if not path.is_file() or path.stat().st_size < ends.max():
        raise _changed(str(path))
    return gather(np.asarray(np.memmap(path, np.uint8, "r")), rows["offset"], ends)[0]


def _changed(place: str) -> TuneforkError:
    return TuneforkError(f"a file has changed since the dataset was made ({place})", "Make the RecordDataset again.")


def _windows(blocks: Iterable[Block]) -> Iterator[Block]:
    """Blocks joined until each is large enough to shuffle."""
    held: list[Block] = []
    for block in blocks:
        data, offsets = gather(block.data, block.starts, block.ends + 4)
        held.append(Block(data, offsets[:-1], offsets[1:] - 4, block.places, block.paths))
        if sum(len(each.data) for each in held) >= WINDOW_BYTES:
            yield _join(held)
            held = []
    if held:
        yield _join(held)


def _join(blocks: Sequence[Block]) -> Block:
    sizes = np.array([len(block.data) for block in blocks])
    shifts = np.repeat(offsets_of(sizes)[:-1], [len(block) for block in blocks])
    data, starts, ends, places = (
        np.concatenate([getattr(block, name) for block in blocks]) for name in ("data", "starts", "ends", "places")
    )
    return Block(data, starts + shifts, ends + shifts, places, blocks[0].paths)
