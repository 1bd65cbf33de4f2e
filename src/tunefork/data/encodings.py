"""Which encoding a file's bytes are in."""

import codecs
import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

STRAY_BYTES = "tunefork.cp1252"
"""An error handler that reads the bytes that do not decode as Windows-1252, or as Latin-1 where that has gaps."""

_BLOCK = 1 << 18
_EVIDENCE = 1 << 16
_PLAUSIBLE = 0.85
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_WESTERN = re.compile(r"[À-ÿŒœ‘’“”„–—…•€£«»°ªº©®™§·µ½²´\xa0]+|[¿¡]")
_LEFT_TO_DETECTOR = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8_r"]


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark declares, or that the zero bytes of UTF-16 give away."""
    if marked := next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None):
        return marked
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) <= 4 * min(even, odd):
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    # Chinese has few zero bytes, but then its line ends show the encoding.
    line_ends = start.count(b"\n")
    wide_line_ends = start.decode(encoding, errors="replace").count("\n")
    return encoding if max(even, odd) > len(start) / 8 or wide_line_ends > max(line_ends / 2, 1) else None


def is_utf8(file: BinaryIO) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := file.read(_BLOCK):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def likeliest_encoding(file: BinaryIO) -> str | None:
    """For a file that is not valid UTF-8: the encoding under which it reads as text of some language.

    That bytes decode proves little, since GB18030 takes most Latin-1 files. Detectors misread short files, so one
    is asked only when no common encoding gives plausible text.
    """
    evidence = _lines_beyond_ascii(file)
    as_utf8 = "".join(_NOT_ASCII.findall(evidence.decode("utf-8", errors="replace")))
    if as_utf8.count("\ufffd") * 4 <= len(as_utf8):
        return "utf-8"
    scores = {}
    for encoding, plausibility in _PLAUSIBILITY.items():
        text = evidence.decode(encoding, errors="replace")
        if "\ufffd" not in text and _NOT_ASCII.search(text):
            scores[encoding] = plausibility(text)
    best = max(scores, key=scores.__getitem__, default=None)
    if best and scores[best] >= _PLAUSIBLE:
        return best

    from charset_normalizer import from_bytes

    detected = from_bytes(evidence, cp_isolation=[*_LEFT_TO_DETECTOR, "gb18030", "cp950", "cp932", "cp949"]).best()
    return detected.encoding if detected else best if best and scores[best] >= 0.5 else None


def _lines_beyond_ascii(file: BinaryIO) -> bytes:
    lines: list[bytes] = []
    size = 0
    while size < _EVIDENCE and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
        found = [] if block.isascii() else [line for line in block.splitlines() if not line.isascii()]
        lines += found
        size += sum(map(len, found))
    return b"\n".join(lines)


def _western_share(text: str) -> float:
    """In Western text, accented letters come singly, or a few together inside a word."""
    runs = list(_NOT_ASCII.finditer(text))
    plausible = 0
    for run in runs:
        before, after = text[run.start() - 1 : run.start()], text[run.end() : run.end() + 1]
        in_word = (before + after).lower() != (before + after).upper()
        capital_inside = before.islower() and run[0].isupper()
        fits = len(run[0]) == 1 or (len(run[0]) <= 3 and in_word) or not {*run[0]}.isdisjoint("\xa0“”…")
        if fits and not capital_inside and _WESTERN.fullmatch(run[0]):
            plausible += len(run[0])
    return plausible / sum(len(run[0]) for run in runs)


def _common_share(standard: str, ranges: list[tuple[int, int]], text: str) -> float:
    """Each national standard puts its punctuation and its everyday characters in `ranges`, before the rare ones."""
    characters = "".join(_NOT_ASCII.findall(text))[:4000]
    codes = (int.from_bytes(character.encode(standard, errors="ignore")) for character in characters)
    return sum(any(low <= code <= high for low, high in ranges) for code in codes) / len(characters)


def _korean_share(text: str) -> float:
    """Korean bytes all decode as everyday Chinese too, but only Korean puts spaces between its words."""
    spaced = len(re.findall("[가-힣]{2} (?=[가-힣])", text)) > 1
    return _common_share("euc_kr", [(0xA1A1, 0xA4FE), (0xB0A1, 0xC8FE)], text) if spaced else 0.0


# Of two that are as plausible, the earlier wins.
_PLAUSIBILITY: dict[str, Callable[[str], float]] = {
    "cp1252": _western_share,
    "cp949": _korean_share,
    "gb18030": partial(_common_share, "gb2312", [(0xA1A1, 0xA3FE), (0xB0A1, 0xD7FE)]),
    "cp950": partial(_common_share, "cp950", [(0xA140, 0xC67E)]),
    "mac_roman": _western_share,
    "cp850": _western_share,
    "cp932": partial(_common_share, "shift_jis", [(0x8140, 0x8396), (0x889F, 0x9872)]),
    "euc_jp": partial(_common_share, "euc_jp", [(0xA1A1, 0xA5FE), (0xB0A1, 0xCFD3)]),
}


def _read_stray_byte(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", errors="ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(STRAY_BYTES, _read_stray_byte)
