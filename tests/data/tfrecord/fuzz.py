"""Malformed payloads under valid checksums: `python -m tests.data.tfrecord.fuzz FOLDER ROUNDS`, bounds checks on."""

import contextlib
import json
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from tests.data.tfrecord import reference
from tests.data.tfrecord.reference import example, read, save
from tunefork import TuneforkError
from tunefork.data.tfrecord import spans, wire
from tunefork.data.tfrecord.decode import Examples
from tunefork.data.tfrecord.records import Block, Damage, read_records

SEEDS = [
    example(i=[3], data=[0, 38, 79, 157, 50_000, 70_000, 300, 9]),
    example(data=[-1, 2**63 - 1, -(2**63), 2**35], x=[0.5, -2.0], none=None),
    example(text=["été".encode(), b"", b"\xff\0"], empty=[]),
    example(i=[1], steps={"s": [[b"a"], None, [b"b", b"c"]], "n": [[1, 2], [], [300]]}),
]
SCHEMA = {"i": {"type": "int64", "default": 0}, "data": "int64[]", "text": "bytes[]", "n": "int64[][]"}
AWKWARD = [0x00, 0x01, 0x08, 0x09, 0x0A, 0x0B, 0x0C, 0x0D, 0x12, 0x1A, 0x7F, 0x80, 0xFF]


def mutated(rng):
    payload = bytearray(rng.choice(SEEDS))
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randrange(len(payload) + 1), rng.randint(1, 12)
        span, replacement = rng.choice(
            [
                (1, [rng.choice(AWKWARD)]),
                (1, [rng.randrange(256)]),
                (1, [rng.randrange(32)]),
                (size, [0xFF] * size),
                (size, []),
                (0, rng.randbytes(size)),
                (len(payload), []),
                (len(payload), rng.choice(SEEDS)),
            ]
        )
        payload[at : at + span] = replacement
    return bytes(payload) + rng.choice([b"", b"", rng.choice(SEEDS)])


def found_in(examples):
    found = ({}, {})
    for (name, has_steps), entries in examples.features.items():
        lists = [
            examples.values_of(row[None], row[wire.KIND]).to_pylist() if row[wire.KIND] else None
            for row in examples.lists_of(entries)[0]
        ]
        found[has_steps][name] = lists if has_steps else lists[0]
    return found


def same(ours, theirs):
    return all(repr(sorted(a.items())) == repr(sorted(b.items())) for a, b in zip(ours, theirs, strict=True))


def bounds_are_checked():
    try:
        spans.gather(np.zeros(64, np.uint8)[:4], np.array([0]), np.array([5]))
    except IndexError:
        return True
    return False


def main(folder, rounds):
    rng = random.Random(0)
    payloads = [mutated(rng) for _ in range(rounds)]
    path = save(folder / "fuzz.tfrecord", payloads)
    tally = Counter(bounds_are_checked=bounds_are_checked())
    for payload in payloads:
        # Each payload has a buffer to itself, so that one byte past its end is out of bounds.
        block = lone_block(payload, path)
        examples = Examples(block)
        try:
            expected = reference.parse(payload)
        except DecodeError:
            tally["only protobuf refuses" if examples.sound[0] else "both refuse"] += 1
            if examples.sound[0]:
                found_in(examples)
            continue
        assert examples.sound[0] and same(found_in(examples), expected), payload
        tally["both read"] += 1

    assert read(path, raw=True)["record"].to_pylist() == payloads
    for start in range(0, rounds, 40):
        save(path, [*SEEDS, *payloads[start : start + 4]])
        for schema in (None, SCHEMA):
            with contextlib.suppress(TuneforkError):
                reference.write(folder / "again.tfrecord", read(path, schema=schema, skip_damaged=True))
                tally["files read"] += 1
        damaged = bytearray(path.read_bytes())
        at = rng.randrange(len(damaged))
        damaged[at : at + rng.randrange(40)] = rng.randbytes(rng.randrange(40))
        path.write_bytes(damaged)
        list(read_records([path], Damage(skip=True, report=None)))
    print(json.dumps(tally))


def lone_block(payload, path):
    return Block(np.frombuffer(payload, np.uint8), np.array([0]), np.array([len(payload)]), np.zeros((1, 3)), [path])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
