"""Markdown tables. Cells stay as they were typed, but for their padding, `\\|` and `<br>`."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tunefork.data.chunks import Chunk, text_schema
from tunefork.data.columns import is_usual_name, name_key, unnamed
from tunefork.data.formats.base import Format
from tunefork.data.layout import unique_names
from tunefork.data.source import END_OF_FILE, Source
from tunefork.data.table import Part, Tally
from tunefork.runtime.errors import TuneforkError, counted, listing

_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")
_FENCE = re.compile(r"\s*(```|~~~)")
_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)


def read(source: Source) -> Part:
    with source.open_text() as file:
        lines = re.split(r"\r\n?|\n", file.read().removesuffix(END_OF_FILE))
    lines = ["" if _FENCE.match(line) else line.strip() for line in lines]  # a chat puts its table in a fence
    if not (tables := list(_tables(lines))):
        problem = f"{source.name} has no Markdown table: a header above a rule, such as |---|---|, of as many cells"
        raise TuneforkError(problem, "Mend the rule. If each line is one text, give --format text.")
    header, *_ = headers = [_cells(lines[table.start]) for table in tables]
    for table, other in zip(tables, headers, strict=True):
        if [*map(name_key, other)] != [*map(name_key, header)]:
            problem = f"{source.name} has several tables, on lines {tables[0].start + 1:,} and {table.start + 1:,}"
            raise TuneforkError(problem, "Keep one in the file, or give --format text to read each line as a text.")
    names = unique_names([name or unnamed(place) for place, name in enumerate(header)], source)

    rows, others = [], {index for index, line in enumerate(lines) if line}
    for table in tables:
        others -= {*table[:2]}
        for index in (index for index in table[2:] if "|" in lines[index] or len(names) == 1):
            others.remove(index)
            if any((cells := _cells(lines[index]))[len(names) :]):
                raise TuneforkError(
                    f"{source.name}, line {index + 1:,} has {len(cells)} cells, but the table has {len(names)} columns",
                    f"The cells are {listing((cell[:30] for cell in cells), most=6)}. Write a bar in a cell as \\|.",
                )
            if cells != header and lines[index] != lines[table[1]]:  # as where two tables were joined
                rows.append(dict(zip(names, cells + [""] * len(names), strict=False)))
    for index in sorted(others):
        if "|" in lines[index] and (lines[index][0] == "|" or len(_cells(lines[index])) == len(names)):
            problem = f"{source.name}, line {index + 1:,} looks like a row, but is not part of the table"
            raise TuneforkError(problem, "Remove any empty line above it, and begin it with a bar.")
    if others:
        source.note(f"left out {counted(len(others), 'line')} around the table, the first on line {min(others) + 1:,}.")
    source.findings.header = True
    filled = [row for row in rows if any(row.values())]

    def chunks(tally: Tally) -> Iterator[Chunk]:
        tally.empty += len(rows) - len(filled)
        return tally.chunked(filled)

    return Part(text_schema(names), chunks, has_rows=bool(filled))


def _tables(lines: list[str]) -> Iterator[range]:
    """The lines of each table, from its header to its last row."""
    from markdown_it import MarkdownIt

    for token in MarkdownIt("zero").enable(["table", "heading"]).disable("inline").parse("\n".join(lines)):
        if token.type == "table_open" and token.map:
            yield range(*token.map)


def _cells(line: str) -> list[str]:
    """The cells of a row. The parser's own drop those that are too many, in silence."""
    from markdown_it.rules_block.table import escapedSplit

    cells = escapedSplit(line)
    return [_BREAK.sub("\n", cell.strip()) for cell in cells[not cells[0] : len(cells) - (not cells[-1])]]


def has_rule(source: Source) -> bool:
    return any(map(_RULE.fullmatch, source.sample[1:]))


def _is_table_of_rows(source: Source) -> bool:
    """Whether the file is mostly a table, or has one of texts and labels. Any other document is read as text."""
    if not has_rule(source):
        return False
    lines = [line for line in source.sample if line.strip() and not _FENCE.match(line)]
    headers = (above.split("|") for above, line in pairwise(lines) if _RULE.fullmatch(line))
    if 2 * sum("|" in line for line in lines) < len(lines) and not any(map(_names_text_and_label, headers)):
        source.note("for the rows of its table alone, give --format markdown.")
        return False
    return True


def _names_text_and_label(header: list[str]) -> bool:
    return any(is_usual_name(cell, "text") for cell in header) and any(is_usual_name(cell, "label") for cell in header)


MARKDOWN = Format("markdown", (), read, recognises=_is_table_of_rows)
