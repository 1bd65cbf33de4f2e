"""Tell plain, GZIP and ZLIB TFRecord files by their first bytes, and stream the bytes that they hold."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from tunefork.runtime.errors import TuneforkError

HEADER_BYTES = 12
BLOCK_BYTES = 2**21
WINDOW_BITS = {"gzip": 31, "zlib": 15}
_COMPRESSED_BYTES = 2**19


class BrokenStreamError(Exception):
    """The compressed stream cannot be followed any further."""


def looks_like_tfrecord(path: Path) -> bool:
    """Whether the file, once decompressed, starts with a length and that length's checksum."""
    with _open(path) as file:
        head = file.read(4096)
    if compression := _compression_of(head):
        try:
            head = zlib.decompressobj(WINDOW_BITS[compression]).decompress(head, HEADER_BYTES)
        except zlib.error:
            return False
    return _is_header(head) or _is_header_but_for_one_byte(head)


def compression_of(path: Path) -> str | None:
    with _open(path) as file:
        return _compression_of(file.read(HEADER_BYTES))


def read_chunks(path: Path) -> Iterator[bytes]:
    """The file's bytes, decompressed, never more than `BLOCK_BYTES` at a time."""
    compression = compression_of(path)
    with _open(path) as file:
        if compression:
            yield from _inflate(file, WINDOW_BITS[compression])
        else:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise TuneforkError(f"cannot read {path}: {error.strerror}", "Check the name and its permissions.") from error


def _compression_of(head: bytes) -> str | None:
    if _is_header(head):  # first, since a record's length can spell either magic number
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "zlib" if is_zlib and not _is_header_but_for_one_byte(head) else None


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _is_header(head: bytes) -> bool:
    return _checksum(head[:8]) == head[8:HEADER_BYTES]


def _is_header_but_for_one_byte(head: bytes) -> bool:
    """Whether changing one byte gives a sound header. Such a file is a damaged TFRecord, and is not read as text."""
    if len(head) < HEADER_BYTES or head[4:8].count(0) < 3:
        return False
    return any(
        _is_header(head[:at] + bytes([byte]) + head[at + 1 : HEADER_BYTES])
        for at in range(HEADER_BYTES)
        for byte in range(256)
    )


def _inflate(file: BinaryIO, window_bits: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(window_bits)
    pending = b""
    while True:
        pending = pending or file.read(_COMPRESSED_BYTES)
        if stream.eof:  # files joined end to end are one file, and padding may follow it
            if not pending:
                return
            if not (pending := pending.lstrip(b"\0")):
                continue
            stream = zlib.decompressobj(window_bits)
        before = stream.copy()
        try:
            chunk = stream.decompress(pending, BLOCK_BYTES)
        except zlib.error as error:
            yield from _salvage(before, pending)
            raise BrokenStreamError(f"the compressed stream is corrupt ({str(error).split(': ')[-1]})") from error
        if not (chunk or pending or stream.eof):
            raise BrokenStreamError("the compressed stream is cut short")
        pending = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield chunk


def _salvage(stream: Any, compressed: bytes) -> Iterator[bytes]:
    """What comes before the fault: zlib discards all the output of a call that fails."""
    try:
        for at in range(len(compressed)):
            yield stream.decompress(compressed[at : at + 1])
    except zlib.error:
        return
