"""Merged cells, cells far from the table, and small workbooks that hold too much."""

import zipfile

import pytest
import xlsxwriter
from xlsxwriter.utility import xl_cell_to_rowcol

from tests.data.capped import capped
from tunefork import TuneforkError
from tunefork.data.reading import open_table

TEXTS = ["The card never came.", "It was charged twice.", "The app will not start.", "It crashes at login."]
LABELS = ["billing", "billing", "bug", "bug"]
ROWS = [{"label": label, "text": text} for label, text in zip(LABELS, TEXTS, strict=True)]
ODS = "application/vnd.oasis.opendocument.spreadsheet"


def corners(place):
    return [*xl_cell_to_rowcol(place.partition(":")[0]), *xl_cell_to_rowcol(place.rpartition(":")[2])]


def save_xlsx(path, cells):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for place, value in cells.items():
            sheet.write(*corners(place)[:2], value)
            if ":" in place:
                sheet.merge.append(corners(place))  # `merge_range` would visit every cell of a huge range


def save_ods(path, cells):
    def empty(tag, count, inside=""):
        kind = "rows" if tag == "row" else "columns"
        return f'<table:table-{tag} table:number-{kind}-repeated="{count}"{inside or "/>"}' * (count > 0)

    rows, line = "", 0
    for row in sorted({corners(place)[0] for place in cells}):
        rows += empty("row", row - line, f">{empty('cell', 1024)}</table:table-row>") + "<table:table-row>"
        line, column = row + 1, 0
        for (top, left, bottom, right), value in sorted((corners(place), value) for place, value in cells.items()):
            if top == row:
                across = right - left + 1 if right > left else 0  # as pandas writes it
                spans = f'table:number-rows-spanned="{bottom - top + 1}" table:number-columns-spanned="{across}"'
                kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
                rows += f"{empty('cell', left - column)}<table:table-cell {spans} office:value-type={kind}>"
                rows, column = f"{rows}<text:p>{value}</text:p></table:table-cell>", left + 1
        rows += "</table:table-row>"
    table = f'<office:spreadsheet><table:table table:name="Q&amp;A">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", ODS)
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")


@pytest.fixture(params=["xlsx", "ods"])
def save(request, tmp_path):
    def saved(cells):
        {"xlsx": save_xlsx, "ods": save_ods}[request.param](tmp_path / f"book.{request.param}", cells)
        return tmp_path / f"book.{request.param}"

    return saved


def table(top=1, labels="A", texts="B"):
    """The cells of `ROWS` from line `top` on, with each label merged over its two rows."""
    cells = {f"{labels}{top}": "label", f"{texts}{top}": "text"}
    cells |= {f"{labels}{top + 1}:{labels}{top + 2}": "billing", f"{labels}{top + 3}:{labels}{top + 4}": "bug"}
    return cells | {f"{texts}{line}": text for line, text in enumerate(TEXTS, top + 1)}


def rows(path):
    return list(open_table(path).rows())


@pytest.mark.parametrize("place", [(1, "A", "B"), (4, "C", "F"), (900_000, "XFA", "XFD")])
def test_a_merged_cell_holds_for_all_its_rows(save, place):
    assert rows(save(table(*place))) == ROWS


@pytest.mark.parametrize("title", ["A1:B1", "A1:H2", "A1:XFD2"])
def test_a_merged_title_stays_a_title(save, title, capsys):
    assert rows(save({title: "Tickets of May"} | table(3))) == ROWS
    assert "skipped the title" in capsys.readouterr().err


def test_a_huge_merged_cell_adds_no_rows_or_columns(save):
    cells = {"A1": "text", "B1": "label", "B2:XFD1048576": "bug"} | {f"A{n}": text for n, text in enumerate(TEXTS, 2)}
    assert rows(save(cells)) == [{"text": text, "label": "bug"} for text in TEXTS]


def test_a_row_that_is_two_lines_tall_is_one_row(save):
    cells = {"A1": "label", "B1": "text", "A2:A3": "billing", "B2:B3": TEXTS[0], "A4:A5": "bug", "B4:B5": TEXTS[2]}
    assert rows(save(cells)) == ROWS[::2]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ({"A1:A2": "text", "B1:C1": "label", "B2": "Ann", "C2": "Bob"}, ["text", "Ann", "Bob"]),
        ({"A1:A2": "Ticket", "B1:C1": "label", "B2": 2023, "C2": 2024}, ["Ticket", "2023", "2024"]),
        ({"A1": "text", "B1:C1": "label"}, ["text", "label", "label_2"]),
    ],
)
def test_merged_headers_name_each_column_and_a_cell_merged_sideways_fills_both(save, header, names):
    cells = {"A3": TEXTS[0], "B3": "card", "C3": "post", "A4": TEXTS[1], "B4:C4": "fee", "A5:C5": "Second week"}
    wanted = [[TEXTS[0], "card", "post"], [TEXTS[1], "fee", "fee"], ["Second week", None, None]]
    assert rows(save(header | cells)) == [dict(zip(names, row, strict=True)) for row in wanted]


def test_a_merged_word_still_marks_the_totals(save):
    cells = {"A1": "label", "B1": "text", "C1": "count", "A6:B6": "Total", "C6": 14} | table()
    assert [row["count"] for row in rows(save(cells | {f"C{n}": n for n in range(2, 6)}))] == [2, 3, 4, 5]


@pytest.mark.parametrize("far", ["XFD1048576", "AB1000000", "XFD7000"])
def test_a_stray_far_cell_is_read_in_little_memory(save, far):
    path = save(table() | {far: "oops"})
    code, said = capped("convert", path, path.with_suffix(".jsonl"))
    line = xl_cell_to_rowcol(far)[0] + 1
    assert code == 0 and f"line {line:,} lies far below" in said and f"skipped: {line - 6:,}" in said
    stray = {"label": None, "text": None, "column_3": "oops"}
    assert rows(path.with_suffix(".jsonl")) == [*(row | {"column_3": None} for row in ROWS), stray]


def test_cells_all_over_a_sheet_are_refused_with_the_last_of_them(tmp_path):
    save_xlsx(tmp_path / "a.xlsx", {f"{xlsxwriter.utility.xl_col_to_name(n)}{n + 1}": n for n in range(4000)})
    with pytest.raises(TuneforkError, match="16,000,000 cells, as far as EWV4000, and the limit"):
        open_table(tmp_path / "a.xlsx")


def grown(path, member, old, pieces):
    """A copy of a workbook with the `pieces` in the place of some of its XML."""
    copy = path.with_stem("grown")
    with zipfile.ZipFile(path) as small, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as large:
        for name in small.namelist():
            before, found, after = small.read(name).partition(old)
            with large.open(name, "w") as file:
                file.writelines([before, *(pieces if found and member in name else [found]), after])
    return copy


@pytest.mark.parametrize(("member", "old"), [("sharedStrings", b"billing"), ("sheet1", b"123456")])
def test_a_huge_cell_in_a_small_workbook_is_refused_in_little_memory(tmp_path, member, old):
    save_xlsx(tmp_path / "a.xlsx", table() | {"C2": 123456})
    code, said = capped("peek", grown(tmp_path / "a.xlsx", member, old, [b"1" * 10**6] * 300))
    assert code == 2 and "the limit of 120,000,000" in said


def test_a_long_text_counts_in_each_cell_that_shares_it(tmp_path):
    save_xlsx(tmp_path / "a.xlsx", {f"A{line}": "shared" for line in range(1, 2001)})
    code, said = capped("peek", grown(tmp_path / "a.xlsx", "sharedStrings", b">shared", [b">", b"a" * 10**6]))
    assert code == 2 and "the limit of 120,000,000" in said


def test_a_count_of_spaces_counts_as_that_many(tmp_path):
    save_ods(tmp_path / "a.ods", table() | {"B2": 'a<text:s text:c="2000000000"/>b'})
    code, said = capped("peek", tmp_path / "a.ods")
    assert code == 2 and "the limit of 120,000,000" in said


def test_a_cell_beyond_the_limit_is_refused_however_well_it_packs(tmp_path, monkeypatch):
    monkeypatch.setattr("tunefork.data.formats.workbook_xml.LONGEST_ROW", 2 * 10**6)
    save_xlsx(tmp_path / "a.xlsx", table())
    with pytest.raises(TuneforkError, match=r"a cell of .* is longer than 2,000,000 bytes"):
        open_table(grown(tmp_path / "a.xlsx", "sharedStrings", b"billing", [b"a" * 10**6] * 4))
