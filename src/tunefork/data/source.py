"""One input file, as a format sees it."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, TextIO

from tunefork.data.files import name_of, open_bytes
from tunefork.data.options import ReadOptions
from tunefork.data.table import Findings
from tunefork.runtime.errors import TuneforkError

SAMPLE_CHARACTERS = 1 << 17
END_OF_FILE = "\x1a"
"""What `copy a+b c` on Windows puts after the last line."""
_NAME_ENCODING = "Name the right one with --encoding, such as gb18030, cp1252 or utf-16."
_BLOCK = 1 << 18
_SAMPLE = 1 << 16
_CONTEXT = 200  # bytes of ASCII: they show the language around a lone accent, and more would drown a line of Chinese


@dataclass(eq=False)
class Source:
    path: Path
    options: ReadOptions
    findings: Findings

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

    def note(self, assumption: str) -> None:
        self.findings.note(self.name, assumption)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """The text after any byte-order mark, with its line ends as they are."""
        encoding = self.findings.encoding = self._encoding
        try:
            with open_bytes(self.path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
        except UnicodeError as error:
            raise TuneforkError(
                f"{self.name} is not {encoding} text (line {self._first_bad_line(encoding):,})", _NAME_ENCODING
            ) from error

    @cached_property
    def _encoding(self) -> str:
        if self.options.encoding:
            return _known_encoding(self.options.encoding)
        # UTF-16 and binary files have many control bytes, and no lines to pick from.
        controls = len(re.findall(rb"[\x00-\x08\x0e-\x1a]", self.start))
        sample = self.start
        if controls <= max(2, len(sample) / 16) and not sample.startswith((b"PK\x03\x04", b"%PDF-")):
            with open_bytes(self.path) as file:
                if is_utf8(file):
                    return "utf-8"
            with open_bytes(self.path) as file:
                sample = sample if b"\0" in sample else telling_lines(file)
            if is_damaged_utf8(sample):
                raise TuneforkError(
                    f"{self.name} is UTF-8 text, except on line {self._first_bad_line('utf-8'):,}",
                    "It is damaged there, or joined from files in different encodings. Mend that line.",
                    "If the whole file is in another encoding, name it with --encoding.",
                )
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
            try:
                return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
            except UnicodeError:  # UTF-16 without its mark
                return 1


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise TuneforkError(f"unknown encoding {name!r}", _NAME_ENCODING) from error
    return codecs.lookup(name).name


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
