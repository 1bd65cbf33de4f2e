"""fastText's lines, in which each word that begins with `__label__` is a label, wherever it stands."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa

from tunefork.data.chunks import Row
from tunefork.data.columns import LABEL, TEXT
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.runtime.errors import TuneforkError

_PREFIX = re.compile("__label__", re.IGNORECASE)
_LABEL = re.compile(r"__(?<!\S__)(?i:label)__(\S+)\s*")  # a search for plain characters at the start is fast


def are_labelled(lines: list[str]) -> bool:
    """Whether at least half of the lines have a label, and are not a table below a header with tabs."""
    has_labels = [bool(_LABEL.search(line)) for line in lines]
    return 2 * sum(has_labels) >= len(lines) > 0 and (has_labels[0] or "\t" not in lines[0])


def read(source: Source, lines: Callable[[Tally], Iterator[tuple[int, str]]]) -> Part:
    """Read the numbered `lines`. If any has several labels, every row has a list of them."""
    most_labels = 0
    for number, line in lines(Tally()):
        if not (labels := _labels(_LABEL.findall(line))):
            raise TuneforkError(
                f"{source.name}, line {number:,} has no __label__, as the others do: {line[:60]!r}",
                "Add its label, or give --format text to read each line whole.",
            )
        most_labels = max(most_labels, len(labels))

    def rows(tally: Tally) -> Iterator[Row]:
        for _, line in lines(tally):
            pieces = _LABEL.split(line)
            labels, text = _labels(pieces[1::2]), "".join(pieces[::2]).strip()
            yield {LABEL: labels if most_labels > 1 else labels[0], TEXT: text} if line else {TEXT: text}

    schema = pa.schema({LABEL: pa.list_(pa.string()) if most_labels > 1 else pa.string(), TEXT: pa.string()})
    return Part(schema, lambda tally: tally.chunked(rows(tally)), has_rows=most_labels > 0)


def _labels(words: list[str]) -> list[str]:
    """The different labels in the words that followed `__label__`, which may be joined, as in `a__label__b`."""
    if len(words) == 1 and "__" not in words[0]:
        return words
    return list(dict.fromkeys(label for word in words for label in _PREFIX.split(word) if label))
