"""CSV and TSV, and their relatives with semicolons or bars."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile, islice, zip_longest
from pathlib import Path

from tunefork.data.chunks import as_rows, text_schema
from tunefork.data.columns import IDS, TEXT, name_key
from tunefork.data.formats.base import Format, Target, Write
from tunefork.data.formats.markdown import has_rule
from tunefork.data.formats.quoting import EXCEL_HINT, Dialect, grid, is_preamble, settle_quotes
from tunefork.data.formats.verbatim import as_source, mark_text, verbatim_layout
from tunefork.data.layout import TOP_ROWS, find_top
from tunefork.data.source import Source
from tunefork.data.table import Part, Tally
from tunefork.data.values import NUMBER, spelled
from tunefork.runtime.errors import TuneforkError

# Of two that fit as well, the earlier wins: text is full of commas, and seldom has as many tabs on every line.
_SEPARATORS = "\t;|,"
_ONE_COLUMN = "\x1f"
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
_QUOTED = r'(?:"[^"]*+")++'
_QUOTED_HEADER = re.compile(rf"{_QUOTED}(?:(?P<separator>[,\t]){_QUOTED})*+\n")
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def read(source: Source, usual: str) -> Part:
    if source.options.header is not False and source.options.separator is None and (dialect := _marked_dialect(source)):
        layout = verbatim_layout(source, grid(source, dialect))
    else:
        dialect, layout = settle_quotes(source, _dialect_of(source, usual))
    source.findings.separator = None if dialect.separator == _ONE_COLUMN else dialect.separator
    if dialect.separator == _ONE_COLUMN and any(usual in line for line in source.sample):
        source.note("read as one column, since no separator divides its lines evenly. --separator names one.")
    # Every file that tunefork writes has the mark. In other files, an apostrophe is the user's own.
    tidy = _unguarded if source.start.startswith(codecs.BOM_UTF8) else None
    if tidy:
        layout = replace(layout, names={place: tidy(name) for place, name in layout.names.items()})
    return Part(
        text_schema(layout.names.values()),
        lambda tally: tally.chunked(layout.rows(grid(source, dialect), tally, tidy)),
        layout.has_rows,
    )


def _marked_dialect(source: Source) -> Dialect | None:
    """The dialect of a file that `_proofread` has marked."""
    if not source.start.startswith(codecs.BOM_UTF8) or not (header := _QUOTED_HEADER.match("".join(source.sample))):
        return None
    with source.open_text() as file:
        file.read(header.end())
        quotes = 0
        for line in file:  # to the end of the next row
            if (quotes := quotes + line.count('"')) % 2 == 0:
                return Dialect(header["separator"] or ",", may_have_preamble=False) if line.endswith("\r\n") else None
    return None


def looks_like_table(source: Source, separators: str) -> bool:
    """Whether one of `separators` divides the text into columns. Sentences with commas in them are not a table."""
    if marked := _marked_dialect(source):
        return marked.separator in separators
    dialect = _dialect_of(source, usual="")
    rows = _sample_rows(source, dialect)
    if dialect.separator == _ONE_COLUMN:
        return "," in separators and bool(rows) and any(cell in (TEXT, IDS) for cell in map(name_key, rows[0]))
    if dialect.separator not in separators or (dialect.separator == "|" and has_rule(source)):
        return False
    top = find_top(rows)
    if (top.usual_names and len(rows[top.title_rows]) > 1 and not dialect.spaced) or top.usual_names > 1:
        return True
    rows = [row for row in rows if any(row)]
    even = len({len(row) for row in rows}) == 1 and len(rows) > 1
    if dialect.separator == "\t":
        return _fit(rows) > 0.95 and sum(sum(map(bool, row)) > 1 for row in rows) > len(rows) / 2
    like_prose = dialect.spaced or _share_spaced(rows) > 0.5
    only_numbers = all(NUMBER.fullmatch(cell) for row in rows for cell in row)
    return even and len(rows) > 2 and not like_prose and not only_numbers


def _dialect_of(source: Source, usual: str) -> Dialect:
    hint = EXCEL_HINT.fullmatch(source.sample[0]) if source.sample else None
    if source.options.separator is not None:
        separator = _named_separator(source.options.separator)
    elif hint:
        separator = _named_separator(hint[1])
    else:
        present = [separator for separator in _SEPARATORS if any(separator in line for line in source.sample)]
        separator = max([*present, _ONE_COLUMN], key=partial(_rank, source, usual))
    dialect = Dialect(separator)
    rows = _sample_rows(source, dialect)
    top = find_top(rows, source.options.header)
    telling = rows[top.title_rows : top.title_rows + 1] if top.has_header else rows[top.title_rows :]
    later_cells = [cell for row in telling for cell in row[1:] if cell]
    return replace(dialect, spaced=bool(later_cells) and all(cell.startswith(" ") for cell in later_cells))


def _rank(source: Source, usual: str, separator: str) -> tuple[int, float, bool]:
    rows = _sample_rows(source, Dialect(separator))
    top = find_top(rows, source.options.header)
    if separator == _ONE_COLUMN:
        return top.usual_names, 0.75, False
    if not rows or len(rows[top.title_rows]) == top.usual_names == 1:
        return 0, 0.0, False
    body = [row for row in rows[top.title_rows :] if any(row)]
    if len(rows[0]) == 1 and not top.usual_names and _share_spaced([row for row in body if len(row) > 1]) > 0.8:
        return 0, 0.0, False  # sentences under one name: an Excel that separates with semicolons quotes no comma
    fit = _fit(body)
    return top.usual_names if fit > 0.3 else 0, fit, separator == usual == "\t"


def _share_spaced(rows: list[list[str]]) -> float:
    """The share of rows in which a space follows a separator, as it does in prose."""
    return sum(any(cell[:1] == " " for cell in row[1:]) for row in rows) / max(1, len(rows))


def _fit(rows: list[list[str]]) -> float:
    """1 where all rows are split into as many cells; 0.5 where they are all split, but unevenly."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return (max(widths.values()) + widths.total()) / (2 * len(rows)) if widths else 0.0


def _sample_rows(source: Source, dialect: Dialect) -> list[list[str]]:
    """One quote that never closes would swallow the sample, so quotes count only if they are all in order."""
    lines = list(dropwhile(is_preamble, source.sample))
    rows: list[list[str]] = []
    try:
        rows.extend(islice(replace(dialect, spaced=False).reader(lines, strict=True), TOP_ROWS))
    except csv.Error:
        if len(rows) < 10:
            quotes = "plain" if dialect.separator == "\t" else "doubled"
            return list(islice(Dialect(dialect.separator, quotes).reader(lines, strict=False), TOP_ROWS))
    return rows


def _named_separator(name: str) -> str:
    separator = _SEPARATOR_NAMES.get(name.lower(), name)
    if len(separator) != 1 or separator in '"\r\n':
        raise TuneforkError(f"--separator is {name!r}", "It must be one character, such as ';', or the word tab.")
    return separator


@contextmanager
def write(target: Target, separator: str) -> Iterator[Write]:
    names = target.schema.names
    # In a single column, only quotes tell a semicolon or a tab from a separator.
    writer = csv.writer(target, delimiter=separator, quoting=csv.QUOTE_ALL if len(names) == 1 else csv.QUOTE_MINIMAL)
    if names:
        target.write("\ufeff")  # without this mark, Excel reads the file in the computer's own code page
        target.write(_header(names, separator, quoted=len(names) == 1) + "\r\n")
    yield lambda chunk: writer.writerows([_guarded(spelled(row.get(name))) for name in names] for row in as_rows(chunk))


def _header(names: Sequence[str], separator: str, *, quoted: bool) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL).writerow(
        map(_guarded, names)
    )
    return line.getvalue().removesuffix("\r\n")


def _proofread(path: Path, names: Sequence[str], separator: str) -> None:
    """Mark the file if rows of it would pass for a title, a header or totals, or its header for a row."""
    if names and not _reads_as_written(as_source(path), names, separator):
        written = f"\ufeff{_header(names, separator, quoted=len(names) == 1)}\r\n".encode(errors="backslashreplace")
        mark_text(path, _header(names, separator, quoted=True) + "\n", len(written))


def _reads_as_written(source: Source, names: Sequence[str], separator: str) -> bool:
    with suppress(TuneforkError):
        found, written = _dialect_of(source, separator), Dialect(separator)
        if found.spaced or is_preamble(source.sample[0]) or (len(names) > 1 and found != written):
            return False
        part = read(source, separator)
        if part.schema.names != list(names):
            return False
        if not source.findings.notes:  # whatever is left out or read in another way gets one
            return True
        rows = (list(row.values()) for chunk in part.chunks(Tally()) for row in as_rows(chunk))
        cells = (list(map(_unguarded, row)) for _, row in grid(source, written) if any(map(str.strip, row)))
        return all(one == other for one, other in zip_longest(rows, islice(cells, 1, None)))
    return False


def _guarded(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return "'" + cell if _FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _guarded(cell[1:]) == cell else cell


CSV = Format(
    "csv",
    (".csv",),
    partial(read, usual=","),
    partial(write, separator=","),
    partial(looks_like_table, separators=",;|"),
    proofread=partial(_proofread, separator=","),
)
TSV = Format(
    "tsv",
    (".tsv", ".tab"),
    partial(read, usual="\t"),
    partial(write, separator="\t"),
    partial(looks_like_table, separators="\t"),
    proofread=partial(_proofread, separator="\t"),
)
