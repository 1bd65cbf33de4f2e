"""fastText's lines, in which each word that begins with `__label__` is a label, wherever it stands."""

import re
from collections.abc import Callable, Iterator

from tunefork.data.chunks import Row
from tunefork.data.columns import LABEL, TEXT
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.runtime.errors import TuneforkError

_PREFIX = re.compile("__label__", re.IGNORECASE)
_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*", re.IGNORECASE)


def are_labelled(lines: list[str]) -> bool:
    """Whether at least half of the lines have a label. Below a header with tabs, they are a table."""
    has_labels = [bool(_LABEL.search(line)) for line in lines]
    return 2 * sum(has_labels) >= len(lines) > 0 and (has_labels[0] or "\t" not in lines[0])


def read(source: Source, lines: Callable[[Tally], Iterator[tuple[int, str]]]) -> Part:
    """If any of the numbered `lines` has several labels, every row has a list of them."""
    has_several = any(len(_labels(line)) > 1 for _, line in lines(Tally()))

    def rows(tally: Tally) -> Iterator[Row]:
        for number, line in lines(tally):
            if labels := _labels(line):
                yield {LABEL: labels if has_several else labels[0], TEXT: _LABEL.sub("", line).strip()}
            elif not line:
                yield {TEXT: line}
            else:
                raise TuneforkError(
                    f"{source.name}, line {number:,} has no __label__, as the others do: {line[:60]!r}",
                    "Add its label, or give --format text to read each line whole.",
                )

    return Part.surveyed(lambda tally: tally.chunked(rows(tally)))


def _labels(line: str) -> list[str]:
    return list(dict.fromkeys(label for word in _LABEL.findall(line) for label in _PREFIX.split(word) if label))
