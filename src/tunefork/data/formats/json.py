"""JSON Lines, and JSON. Both stream, and files often hold the one under the ending of the other."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TextIO

from tunefork.data.chunks import Chunk, as_rows
from tunefork.data.columns import IDS
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.limits import DEEPEST_NESTING, is_too_deep, meter_of
from tunefork.data.objects import is_flat, item_chunks, rows_of_columns
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import Part
from tunefork.data.values import as_json
from tunefork.runtime.errors import TuneforkError, listing

LONGEST_DOCUMENT = 1 << 30
"""The characters of a file that is one object, which holds all the rows and is loaded whole."""
_BLOCK = 1 << 18
_MARGIN = 4 * _BLOCK  # the most bytes that a block may have
_DECODER = json.JSONDecoder(strict=False)
_BLANK = re.compile(rf"[\s\ufeff{END_OF_FILE}]*")
_CELL_END = re.compile(r'"(?<!\\")|\](?<=\d\])')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read(source: Source, may_wrap_rows: bool) -> Part:
    def items() -> Iterator[Any]:
        with source.open_text() as file:
            scanner = _Scanner(file, source)
            if _is_one_array(source):
                yield from scanner.items_of_arrays()
                return
            scanner.in_document, scanner.by_lines = may_wrap_rows, not may_wrap_rows
            values = scanner.values()
            first = list(islice(values, 2))
            alone = may_wrap_rows and len(first) == 1 and isinstance(first[0], dict)
            yield from _rows_inside(first[0], source) if alone else chain(first, values)

    return Part.surveyed(lambda tally: item_chunks(items(), tally, source.name))


def _is_one_array(source: Source) -> bool:
    """Whether the file is an array of rows. An array may also be one row: ids, or the first of many lines."""
    lines = [line.strip() for line in source.sample if line.strip()]
    if not lines or not lines[0].startswith("["):
        return False
    return not re.match(r"\[\s*-?\d", lines[0]) and not (len(lines) > 1 and _is_json(lines[0]))


def _rows_inside(document: dict[str, Any], source: Source) -> Iterator[Any]:
    """The rows of a file that is one object: under one of its keys, or spread over its columns."""
    values = list(document.values())
    match document:
        case {"columns": list(names), "data": list(rows)}:  # pandas, orient="split"
            if all(isinstance(row, list) and len(row) == len(names) for row in rows):
                return (dict(zip(map(str, names), row, strict=True)) for row in rows)
    lists = [key for key, value in document.items() if value and isinstance(value, list) and isinstance(value[0], dict)]
    if len(lists) > 1:
        raise TuneforkError(
            f"{source.name} holds several lists of rows: {listing(lists)}", "Save the one to read in a file of its own."
        )
    if lists:
        source.note(f"read the rows under the key {lists[0]!r}.")
        return iter(document[lists[0]])
    if values and all(isinstance(value, list) for value in values):
        if not is_flat(document.get(IDS)):
            source.note("read each key as a column. If the object is one row, give --format jsonl.")
        return rows_of_columns(document, source.name)
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # pandas, by default
            return ({column: cells.get(index) for column, cells in document.items()} for index in values[0])
        source.note("read each key as a row, named in the column 'key'. If the object is one row, give --format jsonl.")
        return ({"key": key} | row for key, row in document.items())
    return iter([document])


class _Scanner:
    """Takes JSON values from a file one at a time, holding little more than the value in hand."""

    def __init__(self, file: TextIO, source: Source) -> None:
        self.file, self.source = file, source
        self.text, self.at = "", 0
        self.lines_before = 0
        self.has_surrogates = False
        self.in_document = False  # whether the value in hand may hold all the rows, so that only its cells are limited
        self.by_lines = False  # whether values end with their lines, so that half a line is not worth decoding

    def values(self) -> Iterator[Any]:
        """Values one after another, with None for each empty line between them."""
        ends_own_line = 0
        while True:
            line_ends = self._skip_blanks()
            yield from [None] * (line_ends - ends_own_line)
            if self.at == len(self.text):
                return
            yield self._value()
            self._take(",")
            ends_own_line, self.in_document = 1, False

    def items_of_arrays(self) -> Iterator[Any]:
        self._skip_blanks()
        while self._take("["):
            self._skip_blanks()
            while not self._take("]"):
                yield self._value()
                self._skip_blanks()
                if not self._take(",") and not self.text.startswith("]", self.at):
                    raise self._error("Expecting ',' or ']'", self.at)
                self._skip_blanks()
            self._skip_blanks()
        if self.at < len(self.text):
            raise self._error("Extra data after the array", self.at)

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                if may_go_on and self._read_more():
                    continue
                raise self._error(error.msg, min(error.pos, len(self.text.rstrip()))) from error
            except RecursionError as error:
                raise self._too_deep() from error
            except ValueError as error:
                raise self._error("a number is too long", self.at) from error
            brackets = self.text.count("[", self.at, end) + self.text.count("{", self.at, end)
            if brackets > DEEPEST_NESTING and is_too_deep(value):
                raise self._too_deep()
            if self.has_surrogates and _SURROGATE_ESCAPE.search(self.text, self.at, end):
                value = self._without_half_characters(value)
            self.at = end
            return value

    def _without_half_characters(self, value: Any) -> Any:
        """Replace the lone surrogates that JavaScript leaves when it cuts an emoji. No tokenizer or file takes them."""
        mended, halves = _SURROGATE.subn("\ufffd", as_json(value))
        if not halves:
            return value
        self.source.note("halves of characters (lone surrogates) are read as U+FFFD.")
        return json.loads(mended)

    def _take(self, character: str) -> bool:
        found = self.text.startswith(character, self.at)
        self.at += found
        return found

    def _skip_blanks(self) -> int:
        line_ends = 0
        while True:
            blank = _BLANK.match(self.text, self.at)
            end = blank.end() if blank else self.at
            line_ends += _line_ends(self.text[self.at : end])
            self.at = end
            if end < len(self.text) or not self._read_more():
                return line_ends

    def _read_more(self) -> bool:
        """Double the text of the value in hand, or return False at the end of the file."""
        if self.at:
            self.lines_before += _line_ends(self.text[: self.at])
            self.text, self.at = self.text[self.at :], 0
            meter_of(self.file).begin_row(self.lines_before + 1)
        if len(self.text) > LONGEST_DOCUMENT:
            problem = (
                f"{self.source.name} is one object of more than {LONGEST_DOCUMENT:,} characters, which is the limit"
            )
            raise TuneforkError(problem, "Save it as JSON Lines.")
        blocks = list(self._blocks(len(self.text) // _BLOCK or 1))
        if not any(blocks):
            return False
        if blocks[-1].endswith("\r"):
            blocks.append(self.file.read(1))
        self.text = "".join([self.text, *blocks])
        self.has_surrogates = bool(_SURROGATE_ESCAPE.search(self.text))
        return True

    def _blocks(self, most: int) -> Iterator[str]:
        if self.by_lines and self.text and not _line_ends(self.text):
            yield self.file.readline()
            return
        meter = meter_of(self.file)
        had_room = meter.room > _MARGIN
        for block in islice(iter(lambda: self.file.read(_BLOCK), ""), most):
            yield block
            if self.in_document and ('"' in block or "]" in block) and _CELL_END.search(block):
                meter.begin_row(meter.line)
            if had_room and meter.room <= _MARGIN:  # the value may be whole, and the next rows must not count as it
                break

    def _too_deep(self) -> TuneforkError:
        return TuneforkError(
            f"{self._place(self.at)}: a row is nested more than {DEEPEST_NESTING} deep, which is the limit",
            "Flatten its lists and objects, or store them as a string.",
        )

    def _place(self, at: int) -> str:
        return f"{self.source.name}, line {self.lines_before + _line_ends(self.text[:at]) + 1:,}"

    def _error(self, cause: str, at: int) -> TuneforkError:
        before = re.split(r"[\r\n]", self.text[max(0, at - 40) : at])[-1]
        after = re.split(r"[\r\n]", self.text[at : at + 30])[0]
        return TuneforkError(
            f"{self._place(at)} is not valid JSON: {cause.removesuffix(' at')}",
            f"There it reads {before + after!r}.",
            "JSON has double quotes, and no comments or code fences. If the file is not JSON, give --format.",
        )


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _looks_like_lines(source: Source) -> bool:
    lines = list(islice((line.strip() for line in source.sample if line.strip()), 2))
    is_row = [bool(re.match(r"\{|\[\s*-?\d", line)) and _is_json(line) for line in lines]
    return bool(lines) and is_row[0] and (is_row[-1] or lines[0][0] == "{")


def _looks_like_document(source: Source) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*("[^"\n]*"\s*,|\[\s*\d)', "".join(source.sample[:9])))


@contextmanager
def write_lines(target: Target) -> Iterator[Write]:
    yield lambda chunk: target.write("".join(as_json(row) + "\n" for row in as_rows(chunk)))


@contextmanager
def write_array(target: Target) -> Iterator[Write]:
    before = "\n"

    def write_chunk(chunk: Chunk) -> None:
        nonlocal before
        target.write(before + ",\n".join(map(as_json, as_rows(chunk))))
        before = ",\n"

    target.write("[")
    yield write_chunk
    target.write("\n]\n")


JSON_LINES = Format(
    "jsonl",
    (".jsonl", ".ndjson"),
    lambda source: read(source, may_wrap_rows=False),
    write_lines,
    _looks_like_lines,
    needs_columns=False,
)
JSON = Format(
    "json",
    (".json",),
    lambda source: read(source, may_wrap_rows=True),
    write_array,
    _looks_like_document,
    needs_columns=False,
)
