"""The frame around each record, compiled: 8 bytes of length, their checksum, the payload, its checksum."""

import numpy as np

from tunefork.data.tfrecord.compiled import BYTES, INT, INTS, OUT_BYTES, OUT_INTS, Bytes, Ints, kernel, step, unsigned
from tunefork.data.tfrecord.compression import HEADER_BYTES

FRAME_BYTES = HEADER_BYTES + 4
MAX_RECORD_BYTES = 2**28

INCOMPLETE, BAD_LENGTH, BAD_PAYLOAD, TOO_LONG = range(4)


def _crc32c_tables() -> np.ndarray:
    """Row k holds the CRC of each byte followed by k zero bytes, so that eight bytes can be taken at once."""
    crcs = np.arange(256, dtype=np.uint32)
    rows = []
    for _ in range(8):
        for _ in range(8):
            crcs = (crcs >> 1) ^ (crcs & 1) * np.uint32(0x82F63B78)
        rows.append(crcs)
    return np.stack(rows)


_TABLES = _crc32c_tables()


@step
def _load32(data: Bytes, at: int) -> int:
    value = 0
    for byte in range(4):
        value |= int(np.int64(data[unsigned(at + byte)])) << 8 * byte
    return value


@step
def _store32(data: Bytes, at: int, value: int) -> None:
    for byte in range(4):
        data[at + byte] = value >> 8 * byte & 0xFF


@step
def _checksum(data: Bytes, at: int, end: int) -> int:
    crc = 0xFFFFFFFF
    while at + 8 <= end:
        word = (crc ^ _load32(data, at)) | _load32(data, at + 4) << 32
        crc = 0
        for byte in range(8):
            crc ^= _TABLES[7 - byte, word >> 8 * byte & 0xFF]
        at += 8
    for rest in range(at, end):
        crc = crc >> 8 ^ _TABLES[0, (crc ^ data[rest]) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@step
def _is_checked(data: Bytes, at: int, end: int) -> bool:
    return _checksum(data, at, end) == _load32(data, end)


@kernel(BYTES, INT, OUT_INTS)
def scan(data: Bytes, at: int, bounds: Ints) -> tuple[int, int, int]:
    """Verify frames from `at` on, and note in `bounds` where each starts and where the last one ends.

    Returns how many are sound, why the next one is not, and its size if that is known.
    """
    count = 0
    while True:
        bounds[count] = at
        if at + HEADER_BYTES > len(data):
            return count, INCOMPLETE, HEADER_BYTES
        if not _is_checked(data, at, at + 8):
            return count, BAD_LENGTH, 0
        length = _load32(data, at)
        if length > MAX_RECORD_BYTES or _load32(data, at + 4):
            return count, TOO_LONG, 0
        size = length + FRAME_BYTES
        if at + size > len(data):
            return count, INCOMPLETE, size
        if not _is_checked(data, at + HEADER_BYTES, at + HEADER_BYTES + length):
            return count, BAD_PAYLOAD, size
        at += size
        count += 1


@kernel(BYTES, INT)
def find_header(data: Bytes, at: int) -> int:
    """The first place from `at` on that holds a sound header, or that is too near the end to tell."""
    while at + HEADER_BYTES <= len(data) and (_load32(data, at + 4) or not _is_checked(data, at, at + 8)):
        at += 1
    return at


@kernel(BYTES, INTS, OUT_BYTES)
def frame(payloads: Bytes, offsets: Ints, out: Bytes) -> None:
    at = 0
    for record in range(len(offsets) - 1):
        start = offsets[record]
        length = offsets[record + 1] - start
        _store32(out, at, length)
        _store32(out, at + 4, length >> 32)
        _store32(out, at + 8, _checksum(out, at, at + 8))
        at += HEADER_BYTES
        for byte in range(length):
            out[unsigned(at + byte)] = payloads[unsigned(start + byte)]
        _store32(out, at + length, _checksum(out, at, at + length))
        at += length + 4
