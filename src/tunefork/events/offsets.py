"""The offsets of a span in a standoff file, and how they fit a text whose line ends have been converted."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product

Parts = list[tuple[int, int]]  # the start and end of each part of a span

_WITHIN_A_LINE = re.compile(r"\S(?:[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]*\S)?")


def parts_of(offsets: str) -> Parts:
    """Parse offsets such as '0 2;24 25'."""
    return [(int(start), int(end)) for start, end in map(str.split, offsets.split(";"))]


def spelled(parts: Parts) -> str:
    return ";".join(f"{start} {end}" for start, end in parts)


def within_lines(text: str, parts: Parts) -> Parts:
    """Cut the parts at line breaks, which brat does not accept inside one."""
    cut: Parts = []
    for start, end in parts:
        lines = [line.span() for line in _WITHIN_A_LINE.finditer(text, start, end)]
        cut += lines if lines and text[start:end].splitlines() != [text[start:end]] else [(start, end)]
    return cut


def fits(text: str, parts: Parts, quoted: str) -> bool:
    """Whether the parts lie in `text` and hold what is `quoted`, if anything is. More columns may follow that."""
    if not all(0 <= start <= end <= len(text) for start, end in parts):
        return False
    found = [word for start, end in parts for word in text[start:end].split()]
    return not quoted.strip() or found in (quoted.split(), quoted.partition("\t")[0].split())


def counting_for(text: str, quotes: Sequence[tuple[Parts, str]]) -> Callable[[Parts], Parts]:
    """Return the function that takes one file's offsets to places in `text`.

    Editors and git add and remove carriage returns and byte order marks after a text was annotated. If the quoted spans
    do not fit the text as it is, but all fit with these counted in another way, the offsets are read in that way.
    """
    return next((way for way in _countings(text) if all(fits(text, way(p), quoted) for p, quoted in quotes)), list)


def _countings(text: str) -> Iterator[Callable[[Parts], Parts]]:
    yield list
    breaks = [found.span() for found in re.finditer(r"\r?\n", text)]
    for mark, width in product((0, 1 if text.startswith("\ufeff") else -1), (None, 1, 2)):
        # How far the text is ahead of the count, at its start and after each line break.
        ahead = list(accumulate((0 if width is None else end - start - width for start, end in breaks), initial=mark))
        counted = [end - shift for (_, end), shift in zip(breaks, ahead[1:], strict=True)]

        def located(parts: Parts, ahead: list[int] = ahead, counted: list[int] = counted) -> Parts:
            return [(a + ahead[bisect_right(counted, a)], b + ahead[bisect_right(counted, b)]) for a, b in parts]

        yield located
