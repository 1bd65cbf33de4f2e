"""A block of records parsed as `Example` or `SequenceExample` messages, with its features found by name."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunefork.data.tfrecord import wire
from tunefork.data.tfrecord.compiled import Ints
from tunefork.data.tfrecord.records import Block, Damage, Scanner
from tunefork.data.tfrecord.spans import gather, ranges, to_strings
from tunefork.runtime.errors import TuneforkError

Key = tuple[bytes, bool]
"""A feature's name, and whether it is one of a SequenceExample's feature lists."""


class Examples:
    """The tables of `wire.parse` for a block. Only a block whose records are all `sound` may be read further."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.sound = np.empty(len(block), np.bool_)
        starts, ends = np.ascontiguousarray(block.starts), np.ascontiguousarray(block.ends)
        room = np.full(3, (ends - starts).sum() // 16 + 1)
        while True:
            tables = [np.empty(shape, np.int64) for shape in zip(room, wire.WIDTHS, strict=True)]
            used = np.zeros(3, np.int64)
            self.entries, self.lists, self.runs = tables
            wire.parse(block.data, starts, ends, self.entries, self.lists, self.runs, used, self.sound.view(np.uint8))
            if (used <= room).all():
                break
            room = used + 1
        self.entries = self.entries[: used[wire.ENTRIES]]

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def features(self) -> dict[Key, Ints]:
        """Each feature's entries, at most one a record. Features are in the order of their first appearance."""
        entries = self.entries
        if not len(entries):
            return {}
        spans = gather(self.block.data, entries[:, wire.NAME_START], entries[:, wire.NAME_END])
        names = to_strings(*spans).dictionary_encode()
        keys = 2 * names.indices.to_numpy() + entries[:, wire.HAS_STEPS]
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        keys, records = keys[order], entries[order, wire.RECORD]
        is_last = np.append((keys[1:] != keys[:-1]) | (records[1:] != records[:-1]), True)  # as in any protobuf map
        keys, entries = keys[is_last], entries.take(order[is_last], axis=0)
        cuts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1), len(keys)]
        spelled = names.dictionary.to_pylist()
        return {(spelled[keys[start] // 2], bool(keys[start] % 2)): entries[start:end] for start, end in pairwise(cuts)}

    def lists_of(self, entries: Ints) -> tuple[Ints, Ints]:
        """The lists that these entries hold, and the record that each is in."""
        first, end = entries[:, wire.FIRST_LIST], entries[:, wire.END_LIST]
        return self.lists.take(ranges(first, end), axis=0), np.repeat(entries[:, wire.RECORD], end - first)

    def values_of(self, lists: Ints, kind: int) -> pa.Array:
        """The values of these lists, end to end. Each list must be of this kind or empty."""
        first = lists[:, wire.FIRST_RUN]
        # An empty list of numbers may still have a run, which must not be taken for an empty string.
        runs = ranges(first, np.where(lists[:, wire.COUNT], lists[:, wire.END_RUN], first))
        starts, ends = self.runs[runs, wire.START], self.runs[runs, wire.END]
        if kind == wire.INT64_LIST:
            values = np.empty(lists[:, wire.COUNT].sum(), np.int64)
            wire.read_varints(self.block.data, starts, ends, values)
            return pa.array(values)
        data, offsets = gather(self.block.data, starts, ends)
        return pa.array(data.view("<f4")) if kind == wire.FLOAT_LIST else to_strings(data, offsets)


def read_examples(paths: Sequence[Path], damage: Damage) -> Iterator[Examples]:
    for file in range(len(paths)):
        refusal, any_sound = None, False
        for block in Scanner(paths, file, damage).blocks():
            examples = Examples(block)
            if malformed := np.flatnonzero(~examples.sound).tolist():
                refusal = refusal or not_examples(block.place(malformed[0]))
                if not damage.skip:
                    raise refusal
                damage.found(
                    "a record is not a well-formed Example", partial(block.place, malformed[0]), len(malformed)
                )
                examples = Examples(block[examples.sound])
            if len(examples):
                any_sound = True
                yield examples
        if refusal and not any_sound:
            raise refusal
        damage.end_file()


def not_examples(place: str) -> TuneforkError:
    return TuneforkError(
        f"a record is not a tf.train.Example or SequenceExample ({place})",
        "Its checksums are right, so it holds some other kind of message, which has no columns to read.",
        "Get each record's bytes with tunefork.read_batches(path, raw=True), and parse them with the message's class.",
    )
