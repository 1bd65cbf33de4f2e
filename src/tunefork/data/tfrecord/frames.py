"""The frame around each record, compiled: 8 bytes of length, their checksum, the payload, its checksum."""

from typing import Any

import google_crc32c
import llvmlite.binding
import llvmlite.ir
import numba.extending
import numpy as np

from tunefork.data.tfrecord.compiled import Bytes, Ints, OutBytes, OutInts, signed, unsigned
from tunefork.data.tfrecord.compression import HEADER_BYTES
from tunefork.runtime.kernels import kernel, step

FRAME_BYTES = HEADER_BYTES + 4
MAX_RECORD_BYTES = 2**28

INCOMPLETE, BAD_LENGTH, BAD_PAYLOAD, TOO_LONG = range(4)


# Row k holds the CRC of each byte followed by k zero bytes, so that eight bytes can be taken at once. The library
# inverts a CRC before and after, which starting from all ones and inverting the result undoes.
_TABLES = ~np.array(
    [[google_crc32c.extend(0xFFFFFFFF, bytes([byte]) + bytes(k)) for byte in range(256)] for k in range(8)], np.uint32
)


def _has_crc_instruction() -> bool:
    if numba.config.CPU_NAME or numba.config.CPU_FEATURES is not None:  # compiling for some other processor
        return False
    try:
        features = llvmlite.binding.get_host_cpu_features()
    except RuntimeError:
        return False
    return bool(features.get("sse4.2") and features.get("crc32"))


@numba.extending.intrinsic
def _crc_by_instruction(_: Any, crc: Any, word: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = llvmlite.ir.FunctionType(arguments[0].type, [each.type for each in arguments])
        return builder.call(builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=kind), arguments)

    return numba.int64(numba.int64, numba.int64), emit


@step
def _crc_by_tables(crc: int, word: int) -> int:
    word ^= crc
    crc = 0
    for byte in range(8):
        crc ^= _TABLES[7 - byte, word >> 8 * byte & 0xFF]
    return crc


_crc_of_word = _crc_by_instruction if _has_crc_instruction() else _crc_by_tables


@step
def _load32(data: Bytes, at: int) -> int:
    value = 0
    for byte in range(4):
        value |= signed(data[unsigned(at + byte)]) << 8 * byte
    return value


@step
def _store32(data: OutBytes, at: int, value: int) -> None:
    for byte in range(4):
        data[at + byte] = value >> 8 * byte & 0xFF


@step
def _checksum(data: Bytes, at: int, end: int) -> int:
    crc = 0xFFFFFFFF
    while at + 8 <= end:
        crc = _crc_of_word(crc, _load32(data, at) | _load32(data, at + 4) << 32)
        at += 8
    for rest in range(at, end):
        crc = crc >> 8 ^ _TABLES[0, (crc ^ data[rest]) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@step
def _is_checked(data: Bytes, at: int, end: int) -> bool:
    return _checksum(data, at, end) == _load32(data, end)


@kernel
def scan(data: Bytes, at: int, bounds: OutInts) -> tuple[int, int, int]:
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


@kernel
def find_header(data: Bytes, at: int) -> int:
    """The first place from `at` on that holds a sound header, or that is too near the end to tell."""
    while at + HEADER_BYTES <= len(data) and (_load32(data, at + 4) or not _is_checked(data, at, at + 8)):
        at += 1
    return at


@kernel
def frame(payloads: Bytes, offsets: Ints, out: OutBytes) -> None:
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
