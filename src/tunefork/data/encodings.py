"""Which encoding a file's bytes are in."""

import codecs
import re
from typing import BinaryIO

_BLOCK = 1 << 18
_SAMPLE = 1 << 16
_CONTEXT = 200  # bytes of ASCII: they show the language around a lone accent, and more would drown a line of Chinese


def guess_encoding(sample: bytes) -> str | None:
    """The name of the codec that chardet takes the bytes to be in, or None if they are not text."""
    import chardet

    # Text from Windows passes for these much rarer ones, which garble its curly quotes, or a lone ®.
    rare = ["iso8859-15", "cp437"]
    found = chardet.detect(
        sample, prefer_superset=True, exclude_encodings=rare, compat_names=False, no_match_encoding=None
    )
    return found["encoding"]


def is_utf8(file: BinaryIO) -> bool:
    try:
        for _ in codecs.iterdecode(iter(lambda: file.read(_BLOCK), b""), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def is_damaged_utf8(sample: bytes) -> bool:
    """Whether most of what is not ASCII is sound UTF-8, by words or by characters. Any code page would garble it."""
    runs = re.findall(r"[^\x00-\x7f]+", sample.decode("utf-8", errors="replace"))
    damage = [run.count("\ufffd") for run in runs]
    return 2 * damage.count(0) >= len(runs) or 4 * sum(damage) <= sum(map(len, runs))


def telling_lines(file: BinaryIO) -> bytes:
    """The first lines that are not ASCII, however far into the file they are, after a little of the text that is."""
    context, sample = b"", b""
    while len(sample) < _SAMPLE and (lines := (file.read(_BLOCK) + file.readline(_BLOCK)).splitlines(keepends=True)):
        context = context or b"".join(line for line in lines if line.isascii())[:_CONTEXT]
        sample += b"".join(line for line in lines if not line.isascii())
    return context + sample
