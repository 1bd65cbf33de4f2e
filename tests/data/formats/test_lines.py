import pytest

from tunefork import TuneforkError, write_rows


@pytest.mark.parametrize(
    "lines",
    [
        ["Fine, really.", "Long, slow.", "Good, warm.", "Dull, sadly."],
        ["Name, rank and number", "Well, no"],
        ["1 comes first", "2 comes next", "3 comes last"],
        ["The film is fine", "The film is long", "The end"],
        ['"Quoted," he said', '"So" what'],
        ["[Music] hello", "{braces} too"],
        ["1984", "2001"],
        ["def f():", "\treturn 1", "\treturn 2"],
        [" = A heading =", "one\u2028row\x0cstill"],
    ],
)
def test_lines_of_text_are_neither_a_table_nor_labelled(rows_of, lines):
    assert rows_of("a.txt", "\n".join(lines)) == [{"text": line} for line in lines]


def test_lines_of_integers_are_token_ids_unless_they_are_said_to_be_text(rows_of):
    content = "0 7 2\n0 8 9 2\n0 5 2\n"
    assert rows_of("a.txt", content)[1] == {"input_ids": "0 8 9 2"}
    assert rows_of("a.txt", content, format="text")[1] == {"text": "0 8 9 2"}


def test_empty_lines_are_skipped_and_counted_anew_in_each_pass(table_of):
    table = table_of("a.txt", "one \r\n\r\n \r\ntwo\r\n")
    for _ in range(2):
        assert list(table.rows()) == [{"text": "one"}, {"text": "two"}]
        assert table.skipped == 2


@pytest.mark.parametrize(
    "content, labels",
    [
        ("1 a fine film\n0 dull, slow\n", ["1", "0"]),
        ("pos a fine film\nneg dull, slow\n", ["pos", "neg"]),
        ("__label__good a fine film\n__label__bad\tdull, slow\n", ["good", "bad"]),
    ],
)
def test_labelled_lines_are_split(rows_of, content, labels):
    assert rows_of("train", content) == [
        {"label": labels[0], "text": "a fine film"},
        {"label": labels[1], "text": "dull, slow"},
    ]


@pytest.mark.parametrize("content", ["4 cups of flour\n2 eggs\n4 pears\n", "3 个人等位\n5 分钟上菜\n3 道菜凉了\n"])
def test_numbers_that_may_begin_the_text_are_not_taken_for_labels(rows_of, content):
    with pytest.raises(TuneforkError, match=r"(?s)--format labelled.*--format text"):
        rows_of("a.txt", content)
    assert rows_of("a.txt", content, format="labelled")[0]["label"] == content[0]


@pytest.mark.parametrize("content", ["5 Lovely place\n2 Too loud\n5 Go there\n", "5 味道很好\n2 太慢了\n5 还会再来\n"])
def test_ratings_before_sentences_are_labels(rows_of, content):
    assert [row["label"] for row in rows_of("a.txt", content)] == ["5", "2", "5"]


def test_labels_of_two_levels_give_the_coarse_one_too(rows_of):
    assert rows_of("a", "LOC:city Where ?\n") == [{"label": "LOC:city", "text": "Where ?", "coarse_label": "LOC"}]


def test_one_line_without_its_label_is_named_and_does_not_make_the_file_plain_text(rows_of):
    content = "1 fine\n0 dull\n1 warm\nno label\n0 slow\n1 good\n"
    with pytest.raises(TuneforkError, match=r"(?s)line 4 does not begin with a label.*--format text"):
        rows_of("a.txt", content)
    assert rows_of("a.txt", content, format="text")[0] == {"text": "1 fine"}


def test_any_first_word_is_a_label_when_the_format_is_named(rows_of):
    assert rows_of("a.txt", "sport a late goal\n", format="labelled") == [{"label": "sport", "text": "a late goal"}]


@pytest.mark.parametrize("content", ["1\ta fine film\n0\tdull\n1\twarm\n", '1,"a fine film"\n0,dull\n1,warm\n'])
def test_a_table_without_a_header_is_recognised_in_a_txt_file(rows_of, capsys, content):
    assert rows_of("a.txt", content)[0] == {"column_1": "1", "column_2": "a fine film"}
    assert "--format text" in capsys.readouterr().err


def test_plain_text_output_says_what_it_cannot_hold(tmp_path, capsys):
    write_rows(tmp_path / "a.txt", [{"label": 1, "text": "two\nlines"}, {"label": 0, "text": "one"}])
    assert (tmp_path / "a.txt").read_bytes() == b"two lines\none\n"
    said = capsys.readouterr().err
    assert "not 'label'" in said
    assert "line breaks became spaces" in said


def test_labelled_lines_may_have_a_header(rows_of):
    assert rows_of("a.txt", "label text\n1 fine\n0 dull\n") == rows_of("b.txt", "1 fine\n0 dull\n")


def test_plain_text_output_holds_the_token_ids_where_there_is_no_text(tmp_path):
    write_rows(tmp_path / "a.txt", [{"label": 1, "input_ids": [5, 8]}])
    assert (tmp_path / "a.txt").read_text() == "[5, 8]\n"


def test_each_fasttext_label_is_one_wherever_it_stands(rows_of):
    content = "0 stars __label__bad\n__label__good __label__short fine\nso __label__odd very\t__label__a__label__b\n"
    assert rows_of("a.train", content) == [
        {"label": ["bad"], "text": "0 stars"},
        {"label": ["good", "short"], "text": "fine"},
        {"label": ["odd", "a", "b"], "text": "so very"},
    ]


def test_a_fasttext_line_without_a_label_is_refused(rows_of):
    with pytest.raises(TuneforkError, match="line 1 has no __label__"):
        rows_of("a.txt", "forgotten\nfine __label__good\ndull __label__bad\n")


@pytest.mark.parametrize("block", range(1, 8))
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_keep_their_numbers_wherever_a_block_ends(rows_of, monkeypatch, block, end):
    monkeypatch.setattr("tunefork.data.source._BLOCK", block)
    lines = ["__label__a one", "", "__label__b 2", "", "", "__label__a three"]
    assert [row["text"] for row in rows_of("a.txt", end.join(lines))] == ["one", "2", "three"]
    with pytest.raises(TuneforkError, match="line 7 has no __label__"):
        rows_of("a.txt", end.join([*lines, "x", ""]))
