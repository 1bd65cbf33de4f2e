"""Small files as people keep them, where a column, a sheet or a split could be mistaken for another."""

import pytest
import xlsxwriter

import tunefork
from tests import tiny
from tunefork import TuneforkError
from tunefork.data.columns import find_column
from tunefork.data.options import ReadOptions
from tunefork.data.pairs import PairColumns
from tunefork.data.reading import open_eval_table, open_table

TEXTS = [row["content"] for row in tiny.ROWS[:24]]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize(
    "names", [("train", "testA"), ("shopTrainData", "shopTestData"), ("newstrain", "newstest"), ("train", "评估集")]
)
def test_splits_are_known_however_their_names_are_joined(tmp_path, names):
    for name in names:
        tunefork.write_rows(tmp_path / f"{name}.csv", tiny.ROWS)
    with pytest.raises(TuneforkError, match="several splits"):
        open_table(tmp_path)


def test_a_column_with_one_remark_is_not_the_text():
    rows = [{"goods": f"茶杯{letter}", "label": letter < "m", "remark": ""} for letter in "abcdefghijklmnopqrstuvwx"]
    rows[3]["remark"] = "ask the shop about this one"
    assert find_column(open_table(rows), "text") == "goods"


def test_codes_with_a_point_are_labels_and_rivals_of_other_labels():
    rows = [{"text": text, "section": ["4.1", "4.10", "4.2"][number % 3]} for number, text in enumerate(TEXTS)]
    assert find_column(open_table(rows), "label", besides=["text"]) == "section"
    rows = [row | {"channel": ["web", "app"][number % 2]} for number, row in enumerate(rows)]
    with pytest.raises(TuneforkError, match="any of 'channel', 'section'"):
        find_column(open_table(rows), "label", besides=["text"])


def test_false_pairs_may_be_marked_in_words():
    def marked(*marks):
        rows = [{"sentence1": TEXTS[n], "sentence2": TEXTS[-n], "结果": marks[n % 2]} for n in range(1, 9)]
        return PairColumns.find(open_table(rows), None, None, None).marked(None, graded=False)

    assert [score for *_, score in marked("错误", "正确").rows()] == [1, 0] * 4
    with pytest.raises(TuneforkError, match="--label"):
        marked("positive", "negative")


def test_a_short_summary_does_not_win_over_a_sheet_of_texts(tmp_path):
    summary = [["label", "count"], ["good", 12], ["bad", 12]]
    with pytest.raises(TuneforkError, match="--sheet"):
        open_table(workbook(tmp_path / "a.xlsx", Texts=[[text] for text in TEXTS], Summary=summary))


def test_the_sheet_of_the_data_does_not_apply_to_an_eval_with_one_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Sheet1=[["text", "label"], *([text, "good"] for text in TEXTS)])
    assert len(list(open_eval_table(path, ReadOptions(sheet="train")).rows())) == 24


def test_a_surveys_questions_are_its_header(tmp_path):
    rows = [f"{text},{['Yes', 'No'][number % 2]}" for number, text in enumerate(TEXTS)]
    (tmp_path / "a.csv").write_text("\n".join(["How did you like it?,Would you come again?", *rows]))
    assert open_table(tmp_path / "a.csv").columns == ["How did you like it?", "Would you come again?"]


def test_counts_at_the_start_of_lines_are_not_taken_for_labels(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(f"{2 + number % 2} Rooms: {text}" for number, text in enumerate(TEXTS)))
    with pytest.raises(TuneforkError, match="--format"):
        open_table(tmp_path / "a.txt")
