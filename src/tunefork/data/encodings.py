"""Telling which encoding bytes are in."""

import codecs
import re
from functools import lru_cache
from itertools import islice
from typing import BinaryIO

from tunefork.data.limits import LONGEST_ROW

TELLING_BYTES = 1 << 16
_BLOCK = 1 << 18
_TEXT_PACKING = 20
_CONTEXT = 200  # bytes of ASCII: they show the language around a lone accent, and more would drown a line of Chinese


@lru_cache(maxsize=1)  # many documents may share one sample
def guess_encoding(sample: bytes) -> str | None:
    """The name of the codec that chardet takes the bytes to be in, or None if they are not text."""
    import chardet

    # Text from Windows passes for these much rarer ones, which garble its curly quotes, or a lone ®.
    rare = ["iso8859-15", "cp437"]
    found = chardet.detect(
        sample, prefer_superset=True, exclude_encodings=rare, compat_names=False, no_match_encoding=None
    )
    return found["encoding"]


def is_utf8(file: BinaryIO, size_on_disk: int = 0) -> bool:
    """Whether a file is UTF-8. One that unpacks to far more than text would is judged by its start."""
    decoder, most = codecs.getincrementaldecoder("utf-8")(), max(LONGEST_ROW, _TEXT_PACKING * size_on_disk)
    try:
        for block in islice(iter(lambda: file.read(_BLOCK), b""), most // _BLOCK + 1):
            decoder.decode(block)
        decoder.decode(b"", final=not file.read(1))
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
    while len(sample) < TELLING_BYTES and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
        lines = block.splitlines(keepends=True)
        context = context or b"".join(line for line in lines if line.isascii())[:_CONTEXT]
        sample += b"".join(line for line in lines if not line.isascii())
    return context + sample
