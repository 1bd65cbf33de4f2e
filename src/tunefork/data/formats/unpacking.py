"""How far a small file may grow in memory, for the formats whose libraries unpack much of it at once."""

import io
import zipfile

from tunefork.data.files import open_bytes
from tunefork.data.limits import LONGEST_ROW, MOST_GROWTH
from tunefork.data.source import Source
from tunefork.runtime.errors import TuneforkError

MOST_GROWTH_OF_REPEATS = 500
"""Padded token ids are mostly zeros, and a sheet may show one prompt in every row."""


def check_growth(what: str, packed: int, unpacked: int, growth: int = MOST_GROWTH) -> None:
    if unpacked > (most := max(LONGEST_ROW, growth * packed)):
        raise TuneforkError(
            f"{what} unpacks from {packed:,} bytes to more than the limit of {most:,}",
            f"What is loaded at once may take {LONGEST_ROW:,} bytes, or {growth} times its size in the file.",
            "Look for a huge cell. If the rows are right, save them as CSV or JSON Lines, which are read row by row.",
        )


def check_arrays_growth(source: Source) -> None:
    """Refuse a compressed file of arrays or pickles that is too large to load whole."""
    packed = source.path.stat().st_size
    if source.zip_members:
        with zipfile.ZipFile(source.path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    else:
        with open_bytes(source.path) as file:
            is_plain = isinstance(file, io.BufferedReader)  # in any other, seeking stops at the end
            unpacked = packed if is_plain else file.seek(max(LONGEST_ROW, MOST_GROWTH_OF_REPEATS * packed) + 1)
    check_growth(source.name, packed, unpacked, MOST_GROWTH_OF_REPEATS)
