"""One text a line, alone or after its label."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from tunefork.data.chunks import Chunk, Row, as_rows, text_schema
from tunefork.data.columns import IDS, LABEL, TEXT, USUAL_NAMES, is_usual_name, name_key
from tunefork.data.formats import fasttext
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.formats.verbatim import are_marked_lines
from tunefork.data.opened import KeepingBlanks
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import HEAD_ROWS, Part, Tally
from tunefork.data.token_ids import are_ids
from tunefork.data.values import text_of
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note

COARSE_LABEL = "coarse_label"
_TWO_LEVELS = re.compile(r"([A-Z]+:[a-z]+)(?:\s+|$)(.*)", re.DOTALL)
_NUMBERED = re.compile(r"([-+]?\d{1,3}|pos|neg|positive|negative|neutral|ham|spam)(?:\s+|$)(.*)", re.DOTALL | re.I)
_MEASURE_WORD = re.compile(
    "[斤双雙箱包袋盒套辆輛部碗个個位名人只条條间間份次件天年月日号號点點元块塊星分楼樓家张張杯瓶盘道岁层台本]|小时|小時"
)
_ANY_WORD = re.compile(r"(\S+)\s*(.*)", re.DOTALL)


def read_text(source: Source) -> Part:
    column = TEXT
    is_text = source.options.format or are_marked_lines(source)
    if not is_text and are_ids([line for line in source.sample[:HEAD_ROWS] if line.strip()]):
        source.note("read each line as token ids. If the numbers are text, give --format text.")
        column = IDS

    def chunks(tally: Tally) -> Iterator[Chunk]:
        return tally.chunked({column: line} for _, line in _lines(source, tally))

    return Part(text_schema([column]), chunks, has_rows=any(_lines(source, Tally())))


def read_labelled(source: Source) -> Part:
    if fasttext.are_labelled(_sample(source)):
        return fasttext.read(source, partial(_lines_below_header, source))
    pattern = _label_pattern(source) or _ANY_WORD
    if source.options.format:
        pattern = pattern if pattern is _TWO_LEVELS else _ANY_WORD
    elif pattern is _NUMBERED and (counting := _line_that_counts(source)):
        raise TuneforkError(
            f"cannot tell whether the lines of {source.name} begin with a label, as in {counting[:60]!r}",
            "If the number is a label, give --format labelled. If it is part of the text, give --format text.",
        )
    else:
        source.note("took the first word of each line for its label. If it is part of the text, give --format text.")

    def rows(tally: Tally) -> Iterator[Row]:
        for number, line in _lines_below_header(source, tally):
            if not line:
                yield {TEXT: line}
                continue
            match = pattern.match(line.lstrip())
            if match is None:
                raise TuneforkError(
                    f"{source.name}, line {number:,} does not begin with a label, as the others do: {line[:60]!r}",
                    "Add its label, or give --format text to read each line whole.",
                )
            label = match[1].removeprefix("__label__")
            row = {LABEL: label, TEXT: match[2]}
            yield row | {COARSE_LABEL: label.partition(":")[0]} if pattern is _TWO_LEVELS else row

    return Part.surveyed(lambda tally: tally.chunked(rows(tally)))


def _is_header(line: str) -> bool:
    """Whether a line is two usual column names, such as `label text`."""
    words = line.split(" ", 2)
    return len(words) == 2 and all(map(is_usual_name, words))


def _lines_below_header(source: Source, tally: Tally) -> Iterator[tuple[int, str]]:
    for number, line in _lines(source, tally):
        if number == 1 and _is_header(line):
            source.note(f"took the first line, {line!r}, for a header.")
        else:
            yield number, line


def _sample(source: Source) -> list[str]:
    return [line.strip() for line in source.sample if line.strip() and not _is_header(line)]


def _looks_labelled(source: Source) -> bool:
    return fasttext.are_labelled(_sample(source)) or _label_pattern(source) is not None


def _label_pattern(source: Source) -> re.Pattern[str] | None:
    lines = _sample(source)
    for pattern in (_TWO_LEVELS, _NUMBERED):
        matches = [match for line in lines if (match := pattern.match(line))]
        if not matches or len(matches) < 0.8 * len(lines):
            continue
        if pattern is not _NUMBERED:
            return pattern
        # Line numbers do not repeat, token ids have no letters, and a tab makes a table.
        labels = {match[1].lower() for match in matches}
        repeated = len(labels) <= len(matches) * 2 / 3 or (len(labels) == 2 and labels != {"1", "2"})
        worded = sum(any(map(str.isalpha, match[2])) and "\t" not in match[0] for match in matches)
        if repeated and worded > len(matches) / 2:
            return pattern
    return None


def _line_that_counts(source: Source) -> str | None:
    """A line such as `2 rooms were dirty`, if most are like it or the numbers are neither labels nor stars."""
    matches = [match for line in source.sample if (match := _NUMBERED.match(line.strip()))]
    numbers = {int(match[1]) for match in matches if match[1][-1].isdigit()}
    if not numbers or (min(numbers) in (-1, 0) and max(numbers) <= len(numbers)):
        return None
    counting = [match[0] for match in matches if match[2][:1].islower() or _MEASURE_WORD.match(match[2])]
    if min(numbers) > 1 and max(numbers) != 5:
        return matches[0][0]
    return counting[0] if 2 * len(counting) >= len(matches) else None


def _lines(source: Source, tally: Tally) -> Iterator[tuple[int, str]]:
    for number, line in chain.from_iterable(enumerate(lines, first) for first, lines in source.line_blocks()):
        text = line.removesuffix(END_OF_FILE).rstrip()
        if text or (isinstance(tally, KeepingBlanks) and line != END_OF_FILE):
            yield number, text
        else:
            tally.empty += 1


@contextmanager
def write_text(target: Target) -> Iterator[Write]:
    column = _text_column(target)
    joined = 0

    def write_chunk(chunk: Chunk) -> None:
        nonlocal joined
        for row in as_rows(chunk):
            line, breaks = re.subn(r"\r\n?|\n", " ", text_of(row.get(column)))
            joined += breaks > 0
            target.write(line + "\n")

    yield write_chunk
    if joined:
        note(f"{target.path}: line breaks became spaces in {joined:,} rows. JSON Lines and CSV keep them.")


def _text_column(target: Target) -> str:
    names = target.schema.names
    if len(names) <= 1:
        return names[0] if names else TEXT
    # What a model wrote is the text, and not the prompt beside it.
    usual = ["completion", *" ".join(USUAL_NAMES["text"]).split(), IDS]
    column = next((name for wanted in usual for name in names if name_key(name) == wanted), None)
    if column is None:
        raise TuneforkError(
            f"{target.path} can hold one column, but the rows have {listing(names)}",
            "Write CSV or JSON Lines, or pick one with `tunefork convert --text`.",
        )
    note(f"{target.path}: plain text holds only {column!r}, and not {listing(n for n in names if n != column)}.")
    return column


LABELLED = Format("labelled", (), read_labelled, recognises=_looks_labelled)
PLAIN_TEXT = Format("text", (".txt",), read_text, write_text, recognises=lambda source: True)
