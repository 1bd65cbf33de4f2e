import datetime
import zipfile

import pytest
import xlsxwriter

from tunefork import TuneforkError, write_rows
from tunefork.data.formats import excel
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table

TABLE = [["text", "label"], ["很好吃", 1], ["007", 0]]
ROWS = [{"text": "很好吃", "label": 1}, {"text": "007", "label": 0}]


@pytest.fixture
def workbook(tmp_path):
    def save(corner=(0, 0), **sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for line, cells in enumerate(rows):
                    sheet.write_row(corner[0] + line, corner[1], cells)
        return tmp_path / "book.xlsx"

    return save


def test_a_table_is_found_below_a_title_and_away_from_the_corner(workbook):
    table = open_table(workbook((2, 1), Data=[["Reviews of May"], [], *TABLE[:2], [], TABLE[2]]))
    assert (list(table.rows()), table.skipped) == (ROWS, 1)
    assert type(table.head[0]["label"]) is int


def test_a_sheet_of_notes_is_passed_over_aloud(workbook, capsys):
    path = workbook(Notes=[[f"Note {number}"] for number in range(20)], Empty=[], Data=TABLE)
    assert list(open_table(path).rows()) == ROWS
    assert "read the sheet 'Data', and not 'Notes'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "other",
    [
        {"Sheet2": [["Collected in May."], ["Ask Jo about the labels."]]},
        {"填写说明": [["字段", "含义"], ["text", "评论"], ["label", "好坏"]]},
        {"June": TABLE[:1]},
    ],
)
def test_a_table_beside_notes_or_an_empty_sheet_is_read(workbook, other):
    assert list(open_table(workbook(**other, Data=TABLE)).rows()) == ROWS


@pytest.mark.parametrize(
    "other", [TABLE, TABLE[1:], [["看法", "星级"], ["太慢了", 2]], [[f"Review {number}"] for number in range(40)]]
)
def test_several_sheets_of_data_are_refused(workbook, other):
    with pytest.raises(TuneforkError, match=r"(?s)'May' \(2 rows\), 'June'.*--sheet"):
        open_table(workbook(May=TABLE, June=other))


@pytest.mark.parametrize("sheet", ["second", "2", 2])
def test_a_sheet_is_picked_by_name_or_position(workbook, sheet):
    path = workbook(First=TABLE, Second=[["text"], ["other"]])
    assert list(open_table(path, ReadOptions(sheet=sheet)).rows()) == [{"text": "other"}]


def test_a_missing_sheet_is_refused_with_those_there_are(workbook):
    with pytest.raises(TuneforkError, match=r"(?s)no sheet 'x'.*'Data'"):
        open_table(workbook(Data=TABLE), ReadOptions(sheet="x"))


def test_a_header_alone_is_refused_by_name(workbook):
    with pytest.raises(TuneforkError, match="only the column names 'text', 'label'"):
        open_table(workbook(Data=TABLE[:1]))


def test_error_cells_are_not_emptied_in_silence(tmp_path, capsys):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["label", 1])
        sheet.write(0, 1, "text")
        sheet.write_formula(1, 1, "=great", None, "#NAME?")
    assert open_table(tmp_path / "a.xlsx").head == [{"label": 1, "text": None}]
    assert "show an error" in capsys.readouterr().err


def test_a_workbook_is_known_under_any_name_and_refused_when_cut(workbook, rows_of):
    content = workbook(Data=TABLE).read_bytes()
    assert rows_of("renamed.csv", content) == ROWS
    with pytest.raises(TuneforkError, match="as a workbook"):
        rows_of("cut.xlsx", content[:-200])


def test_text_is_never_written_as_a_formula_a_link_or_markup(tmp_path):
    texts = ["=1+1", "{=A1}", "-2", "@a", "https://example.com", "<r><t>x</t></r>", "_x0041_", "a\x00b", " a\r\nb "]
    write_rows(tmp_path / "a.xlsx", texts)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"hyperlink" not in sheet
    assert [row["text"] for row in open_table(tmp_path / "a.xlsx").rows()] == texts


def test_values_keep_their_type_or_else_their_digits(tmp_path):
    row = {"id": 7, "a": 0.5, "b": True, "c": datetime.date(2024, 2, 1), "d": datetime.datetime(2024, 2, 1, 9, 30)}
    write_rows(tmp_path / "a.xlsx", [row | {"long": 1234567890123456789}])
    assert open_table(tmp_path / "a.xlsx").head == [row | {"long": "1234567890123456789"}]


@pytest.mark.parametrize("rows, said", [(["x" * 32_768], "32,768 characters"), (["a", "b", "c"], "over 3 rows")])
def test_what_a_sheet_cannot_hold_is_refused_and_not_cut(tmp_path, monkeypatch, rows, said):
    monkeypatch.setattr(excel, "MOST_ROWS", 3)
    with pytest.raises(TuneforkError, match=said):
        write_rows(tmp_path / "a.xlsx", rows)
    assert list(tmp_path.iterdir()) == []
