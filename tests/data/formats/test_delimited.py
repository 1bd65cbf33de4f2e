import csv
import gzip

import pytest

from tunefork import TuneforkError, write_rows

CLEAN = 'text,label\n"Fine, really",good\nLe café était froid,bad\n"He said ""no""",bad\n'
ROWS = [
    {"text": "Fine, really", "label": "good"},
    {"text": "Le café était froid", "label": "bad"},
    {"text": 'He said "no"', "label": "bad"},
]
SEMICOLONS = 'text;label\nFine, really;good\nLe café était froid;bad\n"He said ""no""";bad\n'
SAVED_AGAIN = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "french excel": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "excel's unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "bars": SEMICOLONS.replace(";", "|"),
    "a line that names the separator": "sep=;\n" + SEMICOLONS,
    "spaces after separators": CLEAN.replace(",good", ", good").replace(",bad", ", bad").replace(",label", ", label"),
    "spaces after names": CLEAN.replace("text,label", "text ,label "),
    "separators at line ends": CLEAN.replace("\n", ",\n"),
    "separators at the ends of data lines": CLEAN.replace("d\n", "d,\n"),
    "empty rows": "\n" + CLEAN.replace("good\n", "good\n\n  \n,\n") + ",\n,\n",
    "backslashed quotes": CLEAN.replace('""no""', '\\"no\\"'),
    "a code fence": f"```csv\n{CLEAN}```\n",
    "gzip without its ending": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", ["rows.csv", "ROWS.CSV", "rows.tsv", "rows.txt", "rows"])
@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_table_gives_the_same_rows_however_it_was_saved(rows_of, name, way):
    assert rows_of(name, SAVED_AGAIN[way]) == ROWS


def test_cells_stay_text_and_keep_their_spaces_and_line_breaks(rows_of):
    cells = ["NA", "null", "None", "007", "1e5", " padded ", "two\r\nlines", "'-apostrophe"]
    content = "text,label\n" + "".join(f'"{cell}",x\n' for cell in cells)
    assert [row["text"] for row in rows_of("a.csv", content)] == cells


def test_decimal_commas_do_not_outvote_semicolons(rows_of):
    assert rows_of("a.csv", "bon film;4,5\ntrop long;1,5\n")[1] == {"column_1": "trop long", "column_2": "1,5"}


@pytest.mark.parametrize("last", ["Dull", "Dull, sadly"])
def test_a_single_column_keeps_its_unquoted_commas(rows_of, last):
    texts = ["Fine, really", "Long, slow", "Good, warm", last]
    assert rows_of("a.csv", "\n".join(["text", *texts])) == [{"text": text} for text in texts]


@pytest.mark.parametrize("first, second", [('"Great" film', "dull"), ('"An opening quote', 'a closing one"')])
def test_quotes_in_a_tsv_that_never_quotes_are_text(rows_of, capsys, first, second):
    rows = rows_of("a.tsv", f"label\ttext\n1\t{first}\n0\t{second}\n")
    assert [row["text"] for row in rows] == [first, second]
    assert "quotes are read as part of the text" in capsys.readouterr().err


def test_a_file_cut_inside_quotes_is_refused_with_the_line(rows_of):
    with pytest.raises(TuneforkError, match="line 5: a quoted cell does not end"):
        rows_of("a.csv", CLEAN + '"cut sho')


def test_a_row_with_too_many_cells_is_refused_with_its_line_however_late(table_of):
    with pytest.raises(TuneforkError, match=r"(?s)line 20,002 has 3 cells.*--separator"):
        table_of("a.csv", "label,text\n" + "1,a fine film\n" * 20_000 + "0,slow, dull\n")


def test_a_row_with_too_few_cells_is_kept_and_reported(rows_of, capsys):
    assert rows_of("a.csv", CLEAN + "no label\n")[-1] == {"text": "no label", "label": None}
    assert "too few cells: 1, the first on line 5" in capsys.readouterr().err


def test_a_cell_may_be_longer_than_the_csv_module_allows_by_default(rows_of):
    assert len(rows_of("a.csv", f'label,text\n1,"{"word, " * 50_000}"\n')[0]["text"]) == 300_000


def test_a_named_separator_wins(rows_of):
    assert rows_of("a.txt", "text~label\na,b~c\n", separator="~") == [{"text": "a,b", "label": "c"}]
    with pytest.raises(TuneforkError, match="one character"):
        rows_of("a.csv", CLEAN, separator="::")


def test_excel_is_told_the_encoding_and_given_no_formula(tmp_path, rows_of):
    texts = ["很好吃", "=1+1", "+cmd|x", "- a list", "@SUM(A1)", "\t=1", "'=kept", "-1.5"]
    write_rows(tmp_path / "out.csv", [{"text": text} for text in texts])
    content = (tmp_path / "out.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    cells = [cell for (cell,) in csv.reader(content.decode("utf-8-sig").splitlines())]
    assert cells == ["text", "很好吃", "'=1+1", "'+cmd|x", "'- a list", "'@SUM(A1)", "'\t=1", "''=kept", "-1.5"]
    assert [row["text"] for row in rows_of("back.csv", content)] == texts


def test_a_column_name_that_looks_like_a_formula_is_read_back(tmp_path, rows_of):
    rows = [{"@id": "1", "text": "Good soup."}]
    write_rows(tmp_path / "out.csv", rows)
    content = (tmp_path / "out.csv").read_bytes()
    assert content.decode("utf-8-sig").startswith("'@id,text")
    assert rows_of("back.csv", content) == rows


@pytest.mark.parametrize(
    "content, lines",
    [
        ('text,label\nfine,good\n"so dull,bad\nslow,bad\na 12",good\n', "3 to 5"),
        ('text;label\r\n"so dull;bad\r\na 12";good\r\nslow;bad\r\n', "2 to 3"),
        ('label,text\nbad,"dull, so dull\ngood,fun, at 12"\ngood,"yes, fun"\n', "2 to 3"),
        ('text,label\n"dull,0\nslow, so slow,1\na 12",1\nfine,1\n"no, never",0\n', "2 to 4"),
        ('id,text\n1,fine\n2,"so dull\n3,a 12"\n', "3 to 4"),
        ('text\tlabel\n"so dull\tbad\nslow\tbad\na 12"\tgood\nshort\n', "2 to 4"),
    ],
)
def test_rows_that_two_stray_quotes_would_join_are_refused_with_their_lines(rows_of, content, lines):
    with pytest.raises(TuneforkError, match=f"lines {lines} each look like a row"):
        rows_of("a.csv", content)


@pytest.mark.parametrize(
    "text", ["Dear Ann,\nthanks", "Well, good\nthen, good\nbye", "f(a,b)\nreturn", "Hi,\nhelp me,\nAnn"]
)
def test_a_cell_of_several_lines_with_commas_is_one_cell(rows_of, text):
    assert rows_of("a.csv", f'text,label\n"{text}",bad\nfine,good\n')[0] == {"text": text, "label": "bad"}


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"it cost 1,000\ntoo much",0\nfine,1\ndull,0\n',
        'label,text\n0,"优点:\n1,便宜\n2,好用"\n1,"好,很好"\n0,差\n',
        'label,text\n0,"不错\n便宜,好用\n快,满意"\n1,"好,很好"\n0,差\n',
    ],
)
def test_prices_and_numbered_lists_in_a_cell_are_not_taken_for_labels(rows_of, content):
    assert len(rows_of("a.csv", content)) == 3


def test_with_a_named_format_quotes_join_whatever_lines_they_enclose(rows_of):
    assert rows_of("a.csv", 'text,label\n"a,b\nc,d\ne",f\n', format="csv") == [{"text": "a,b\nc,d\ne", "label": "f"}]


@pytest.mark.parametrize(
    "first", ["#tbt to the old menu,praise", "#1 for pizza in this town,award", "# of stars: five,praise"]
)
def test_a_first_row_that_begins_with_a_hashtag_is_no_title(rows_of, first):
    rows = rows_of("a.csv", f"{first}\nthe soup was cold,complaint\nwe will be back,praise\nopen on sunday,question\n")
    assert [",".join(row.values()) for row in rows][:2] == [first, "the soup was cold,complaint"]


def test_a_comment_as_wide_as_the_table_is_skipped_above_usual_names(rows_of):
    assert rows_of("a.csv", "#made by a tool,v2\ntext,label\nfine,good\n") == [{"text": "fine", "label": "good"}]
