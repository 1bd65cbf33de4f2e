import pytest

from tunefork import TuneforkError
from tunefork.data.reading import open_table

ROWS = [{"text": "2*3 | 4\nis odd", "label": "sum"}, {"text": "- a dash", "label": ""}]
TABLE = "| text | label |\n|:--|--:|\n| 2*3 \\| 4<br>is odd |  sum |\n| - a dash |\n"


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        f"# Tickets\nHere they are:\n{TABLE}That is all.\n",
        "A line of prose.\n" * 9 + "\n" + TABLE,
        f"```markdown\n{TABLE}```\n",
        "text | label\n--- | ---\n2*3 \\| 4<br/>is odd | sum\n- a dash | \n",
        TABLE.replace("| - a", "\n## More\n| Text | Label |\n|-|-|\n| - a"),
        TABLE.replace("| - a", "| text | label |\n|:--|--:|\n| | |\n| - a"),
    ],
    ids=["plain", "in prose", "in more prose than rows", "fenced", "no outer bars", "in two parts", "joined"],
)
def test_a_table_gives_its_rows_without_the_rule_or_the_padding(rows_of, content):
    assert rows_of("a.md", content) == ROWS


def test_a_document_with_a_table_in_it_is_text_unless_the_table_is_asked_for(rows_of):
    content = "A line of prose.\n" * 9 + "\n| tool | year |\n|-|-|\n| saw | 1990 |\n"
    assert len(rows_of("a.md", content)) == 12
    assert rows_of("a.md", content, format="markdown") == [{"tool": "saw", "year": "1990"}]


@pytest.mark.parametrize(
    "content, message",
    [
        (TABLE + "| a | b | c |\n", "line 5 has 3 cells, but the table has 2 columns"),
        (TABLE + "\n| late | row |\n", "line 6 looks like a row, but is not part of the table"),
        (TABLE + "\n| other |\n|---|\n| x |\n", "several tables, on lines 1 and 6"),
        ("| a | b |\n|---|\n| 1 | 2 |\n", "has no Markdown table"),
    ],
)
def test_what_would_lose_a_cell_or_a_row_is_refused(rows_of, content, message):
    with pytest.raises(TuneforkError, match=message):
        rows_of("a.md", content)


def test_among_other_documents_one_that_is_a_table_is_text_too(tmp_path):
    (tmp_path / "a.md").write_text("A line of prose.\n", encoding="utf-8")
    (tmp_path / "b.md").write_text(TABLE, encoding="utf-8")
    assert [row["text"] for row in open_table(tmp_path / "*.md").rows()] == ["A line of prose.", *TABLE.splitlines()]
