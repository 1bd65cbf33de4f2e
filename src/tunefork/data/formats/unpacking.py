"""How far a small file may grow in memory, for the formats whose libraries unpack much of it at once."""

import zipfile

from tunefork.data.files import open_bytes
from tunefork.data.limits import LONGEST_ROW
from tunefork.data.source import Source
from tunefork.runtime.errors import TuneforkError

MOST_GROWTH = 100
"""Real rows unpack to about ten times their size. Anything up to `LONGEST_ROW` bytes is read, however small it was."""


def most_unpacked(packed: int) -> int:
    return max(LONGEST_ROW, MOST_GROWTH * packed)


def check_growth(what: str, packed: int, unpacked: int) -> None:
    if unpacked > most_unpacked(packed):
        raise TuneforkError(
            f"{what} unpacks from {packed:,} bytes to more than the limit of {most_unpacked(packed):,}",
            f"What is loaded at once may take {LONGEST_ROW:,} bytes, or {MOST_GROWTH} times its size in the file.",
            "Look for a huge cell. If the rows are right, save them as JSON Lines, which is read a row at a time.",
        )


def check_file_growth(source: Source) -> None:
    """Refuse an archive or a compressed file that is too large to load whole."""
    packed = source.path.stat().st_size
    if source.zip_members:
        with zipfile.ZipFile(source.path) as archive:
            check_growth(source.name, packed, sum(member.file_size for member in archive.infolist()))
    else:
        with open_bytes(source.path) as file:
            reached = file.seek(most_unpacked(packed))
            check_growth(source.name, packed, reached + len(file.read(1)))
