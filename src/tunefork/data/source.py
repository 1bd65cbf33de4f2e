"""One input file, as a format sees it."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TextIO

from tunefork.data.encodings import TELLING_BYTES, guess_encoding, is_damaged_utf8, is_utf8, telling_lines
from tunefork.data.files import name_of, open_bytes
from tunefork.data.limits import RowMeter, meter_of
from tunefork.data.options import ReadOptions
from tunefork.data.table import Findings
from tunefork.runtime.errors import TuneforkError

SAMPLE_CHARACTERS = 1 << 17
END_OF_FILE = "\x1a"
"""What `copy a+b c` on Windows puts after the last line."""
_NAME_ENCODING = "Name the right one with --encoding, such as gb18030, cp1252 or utf-16."
_BLOCK = 1 << 18


@dataclass(eq=False)
class Source:
    path: Path
    options: ReadOptions
    findings: Findings
    shared_sample: bytes = b""
    """Text from files that are in the same code page as this one, if it is not UTF-8."""

    @property
    def name(self) -> str:
        return name_of(self.path)

    @cached_property
    def start(self) -> bytes:
        with open_bytes(self.path) as file:
            return file.read(4096)

    @property
    @lru_cache(maxsize=1)  # noqa: B019 - a sample kept for each shard would add up
    def sample(self) -> list[str]:
        """The first lines, with their ends. They are whole, unless the very first is too long."""
        with self.open_text() as file:
            text = file.read(SAMPLE_CHARACTERS)
        lines = io.StringIO(text, newline="").readlines()
        return lines[:-1] if len(text) == SAMPLE_CHARACTERS and len(lines) > 1 else lines

    @cached_property
    def zip_members(self) -> list[str]:
        """The names in the file if it is a ZIP archive, as workbooks, PyTorch files and `.npz` are."""
        if not self.start.startswith(b"PK"):
            return []
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return []

    @property
    def is_wide_or_binary(self) -> bool:
        """UTF-16 and binary files have many control bytes, and no lines to pick from."""
        controls = len(re.findall(rb"[\x00-\x08\x0e-\x1a]", self.start))
        marks = (b"PK\x03\x04", b"%PDF-", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return controls > max(2, len(self.start) / 16) or self.start.startswith(marks)

    def note(self, assumption: str) -> None:
        self.findings.note(self.name, assumption)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """The text after any byte-order mark, with its line ends as they are.

        It all counts as one row, of at most `LONGEST_ROW` bytes, unless its meter is told where the others begin.
        """
        encoding = self.findings.encoding = self._encoding
        try:
            with (
                open_bytes(self.path) as file,
                io.TextIOWrapper(RowMeter(file, self.name), encoding, newline="") as text,
            ):
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
        except UnicodeError as error:
            raise TuneforkError(
                f"{self.name} is not {encoding} text (line {self._first_bad_line(encoding):,})", _NAME_ENCODING
            ) from error

    def line_blocks(self) -> Iterator[tuple[int, list[str]]]:
        """The lines with their ends, many at a time, after the number of the first."""
        with self.open_text() as file:
            number, unfinished = 1, ""
            while block := file.read(_BLOCK):
                *lines, unfinished = io.StringIO(unfinished + block, newline="").readlines()
                meter_of(file).begin_row(number + len(lines))
                if not lines and not unfinished.endswith(("\r", "\n")):  # a long line
                    lines, unfinished = [unfinished + file.readline()], ""
                    meter_of(file).begin_row(number + 1)
                yield number, lines
                number += len(lines)
            yield number, [unfinished] * bool(unfinished)

    @cached_property
    def _encoding(self) -> str:
        if self.options.encoding:
            return _known_encoding(self.options.encoding)
        sample = self.start
        if not self.is_wide_or_binary:
            with open_bytes(self.path) as file:
                if is_utf8(file, self.path.stat().st_size):
                    return "utf-8"
            with open_bytes(self.path) as file:
                sample = sample if b"\0" in sample else telling_lines(file)
            if is_damaged_utf8(sample):
                raise TuneforkError(
                    f"{self.name} is UTF-8 text, except on line {self._first_bad_line('utf-8'):,}",
                    "It is damaged there, or joined from files in different encodings. Mend that line.",
                    "If the whole file is in another encoding, name it with --encoding.",
                )
            sample = self.shared_sample or sample
        encoding = guess_encoding(sample)
        if encoding is None:
            raise TuneforkError(
                f"{self.name} is neither text nor in a format that tunefork reads",
                "If it is an archive, unpack it. If it is text, name its encoding with --encoding.",
            )
        if encoding not in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):  # chardet names the last two only by their mark
            self.note(f"it is not UTF-8, and is read as {encoding}. If that is wrong, give --encoding.")
        return encoding

    def _first_bad_line(self, encoding: str) -> int:
        with open_bytes(self.path) as file, io.TextIOWrapper(file, encoding, errors="replace") as text:
            number = 1
            with suppress(UnicodeError):  # UTF-16 without its mark
                for block in iter(lambda: text.read(_BLOCK), ""):
                    sound, bad, _ = block.partition("\ufffd")
                    number += sound.count("\n")
                    if bad:
                        return number
        return 1


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise TuneforkError(f"unknown encoding {name!r}", _NAME_ENCODING) from error
    return codecs.lookup(name).name


def share_encoding(sources: Sequence[Source]) -> None:
    """Have the code page of short files guessed from all of them together, since each alone tells too little."""
    sample = b""
    for source in sources:
        if len(sample) < TELLING_BYTES and not source.options.encoding and not source.is_wide_or_binary:
            with open_bytes(source.path) as file:
                start = file.read(TELLING_BYTES)
            sample += b"" if is_damaged_utf8(start) else start + b"\n"  # which sound UTF-8 also counts as
    for source in sources:
        source.shared_sample = sample
