import pytest

from tunefork import TuneforkError
from tunefork.data.columns import find_column

DATA = "1,A fine film,4.5\n2,Far too long,1.5\n3,Warm and funny,5\n4,Not for me,2\n"


@pytest.mark.parametrize("names", ["id,text,score", "Nr,Kritik,Note"])
@pytest.mark.parametrize(
    "title",
    ["Film reviews\n", "Film reviews,,\n,,\n", "# Exported: today\n# By: a, b\n", "Details,,Values\n", "Review,,\n"],
)
def test_a_title_above_the_header_is_skipped_and_named(table_of, capsys, title, names):
    table = table_of("a.csv", f"{title}{names}\n{DATA}")
    assert table.columns == names.split(",")
    assert len(list(table.rows())) == 4
    assert "skipped the title" in capsys.readouterr().err


def test_details_as_wide_as_the_table_are_skipped_if_a_gap_follows(rows_of):
    assert rows_of("a.csv", "Exported,today\nBy,me\n\ntext,label\nFine,a\n") == [{"text": "Fine", "label": "a"}]


def test_a_title_above_rows_without_a_header_does_not_become_one(rows_of):
    assert rows_of("a.csv", "Film reviews\n\n" + DATA) == rows_of("b.csv", DATA)


@pytest.mark.parametrize(
    "content",
    [
        DATA,
        "good,nice\nbad,dull\ngood,warm\nbad,slow\n",
        "question,Is it on today?\nanswer,It is on at nine.\nquestion,Where?\n",
        "很快，好吃,正面\n太慢了,负面\n",
        ",0\nA fine film,1\nFar too long,0\n",
        "A fine film,1\n\nFar too long,0\nWarm and funny,1\n",
        "It was a fine film.\nIt was far too long.\n",
    ],
)
def test_a_file_without_a_header_loses_no_row(table_of, capsys, content):
    table = table_of("a.csv", content)
    assert table.columns[0] == "column_1"
    assert len(list(table.rows())) == len([line for line in content.splitlines() if line])
    assert "--header" in capsys.readouterr().err


@pytest.mark.parametrize(
    "header, columns",
    [
        (",text,score", ["column_1", "text", "score"]),
        ("No.,What did you think of the film?,Stars", ["No.", "What did you think of the film?", "Stars"]),
        ("编号,观后感,评分", ["编号", "观后感", "评分"]),
        ("id,text,text", ["id", "text", "text_2"]),
    ],
)
def test_unusual_headers_are_headers(table_of, header, columns):
    assert table_of("a.csv", f"{header}\n{DATA}").columns == columns


def test_the_names_that_pandas_gives_unnamed_columns_are_a_header(rows_of):
    assert rows_of("a.csv", "0,1\nA fine film,good\nFar too long,bad\n")[0] == {"0": "A fine film", "1": "good"}


def test_a_first_row_that_could_be_either_is_stated_and_can_be_overruled(rows_of, capsys):
    content = "cat,chat\ndog,chien\n"
    assert rows_of("a.csv", content) == [{"cat": "dog", "chat": "chien"}]
    assert "--no-header" in capsys.readouterr().err
    assert len(rows_of("a.csv", content, header=False)) == 2
    assert list(rows_of("a.csv", DATA, header=True)[0]) == ["1", "A fine film", "4.5"]


@pytest.mark.parametrize(
    "before, after, said",
    [
        (",,(stars)\n", "", "units"),
        ("编号,文本,评分\n", "", "further names"),
        ("", "Total,,13\n", "totals"),
        ("", ",合计：,13\n", "totals"),
        ("", "小计,4条,\n总计,4条,\n", "2 rows of totals"),
        ("", "\nSource: the box office\n", "footnote"),
    ],
)
def test_units_totals_and_footnotes_are_left_out(rows_of, capsys, before, after, said):
    assert rows_of("a.csv", f"id,text,score\n{before}{DATA}{after}") == rows_of("b.csv", f"id,text,score\n{DATA}")
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nfine,1\ndull,0\ntotal,1\n",
        "text,count\nfine,12\ndull,30\ntotal,57\n",
        "label,text\ndate,When is it due?\npayee,Who gets it?\ntotal,How much is it?\n",
        "text\nfine\ndull\ntotal\n",
        "text\n很好吃\n共3人用餐\n太慢了\n",
        "label,text\nshop,Corner Cafe\ntotal,12.50\nitem,Two coffees\n",
    ],
)
def test_the_word_total_may_be_data(rows_of, content):
    assert len(rows_of("a.csv", content)) == 3


def test_a_text_that_runs_over_two_lines_without_quotes_is_refused(table_of):
    with pytest.raises(TuneforkError, match="line 7 lacks cells"):
        table_of("a.csv", f"id,text,score\n{DATA}5,It began well\nand ended badly,3\n")


@pytest.mark.parametrize(
    "content",
    [
        "great food here\nslow service today\nnice clean room\nnever going back\nwould come again\n",
        "What did you think of it?,Was it any good?\n"
        + "".join(f"Film {n} was long.,{'yn'[n % 2]}\n" for n in range(8)),
    ],
)
def test_a_first_row_that_may_as_well_be_a_header_or_data_is_refused(table_of, rows_of, content):
    with pytest.raises(TuneforkError, match=r"(?s)--header.*--no-header"):
        table_of("a.csv", content)
    assert len(rows_of("a.csv", content, header=False)) == len(rows_of("a.csv", content, header=True)) + 1


def test_files_joined_end_to_end_do_not_give_their_headers_as_rows(rows_of, capsys):
    assert len(rows_of("a.csv", f"\ufeffid,text,score\n{DATA}" * 2)) == 8
    assert "repeat the header: 1" in capsys.readouterr().err


def test_a_header_alone_is_refused_by_name(table_of):
    with pytest.raises(TuneforkError, match="only the column names 'text', 'label'"):
        table_of("a.csv", "text,label\n")


@pytest.mark.parametrize("detail", ["Exported: today, by Jo\n\n", "导出日期,2024-03-01,\n"])
def test_a_line_of_details_under_a_title_is_not_the_header(rows_of, detail):
    table = "用户,留言,满意度\n张三,送餐很快,满意\n李四,菜都凉了,不满意\n王五,还行,满意\n"
    assert rows_of("a.csv", f"客户评价\n{detail}{table}") == rows_of("b.csv", table)


@pytest.mark.parametrize("title", ["Reviews of May\n", "Reviews of May\n\n"])
def test_a_title_above_a_single_column_is_skipped(rows_of, title):
    assert rows_of("a.csv", f"{title}text\nfine\ndull\n") == [{"text": "fine"}, {"text": "dull"}]


def test_a_single_column_from_a_french_excel_is_not_split_at_its_commas(rows_of):
    texts = ["Très bon film, à voir", "Décevant, ennuyeux", "Pas mal, non"]
    assert rows_of("a.csv", "\r\n".join(["Critique", *texts]).encode("cp1252")) == [{"Critique": t} for t in texts]


def test_whole_rows_in_single_cells_are_refused(table_of):
    with pytest.raises(TuneforkError, match="Text to Columns"):
        table_of("a.csv", '"text,label"\n"a fine film,1"\n')


TICKETS = "".join(f"T-10{day};0{day}.03.2026;The box came late.;Shipping\n" for day in range(1, 7))


def test_names_above_dates_and_codes_are_a_header_even_if_one_ends_like_a_sentence(table_of):
    assert table_of("a.csv", f"Ticket Nr.;Opened;Customer wrote;Queue\n{TICKETS}").columns[2] == "Customer wrote"
    assert table_of("b.csv", TICKETS).columns[2] == "column_3"


def test_naming_a_column_of_a_header_that_was_read_as_data_gives_the_fix(table_of):
    table = table_of("a.csv", "What did they say?;Team\nThe box came late.;Team\nIt broke.;Team\n")
    with pytest.raises(TuneforkError, match="add --header"):
        find_column(table, "text", "What did they say?")
