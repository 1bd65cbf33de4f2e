"""What `convert` writes means the same when it is read again."""

import gzip
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunefork
from tunefork.data.reading import open_table
from tunefork.data.values import label_key

ENDINGS = ["csv", "tsv", "jsonl", "json", "parquet", "tfrecord", "xlsx"]
MISLEADING = [
    *("text", "label", "Total", "合计", "# note", "sep=;", "```", "2024-03-01", "Report: 2024", "NA", "null", "TRUE"),
    *("007", "3.10", "1", "0", "1e5", "-1", "=1+1", "'=1", "'", "@x", "+", " a", "a ", "a;b;c", "a|b", "a\tb", "a,b"),
    *('"', '""', '\\"', "a\nb", "a\r\nb", "\r", "\0", "\x1a", "\x1f", "\ufeff", "\u2028", "\x85", "❤️", "[1, 2]"),
    *("_x0041_", "_x005F_", "_x000D_", "<r>a</r>", "<r>\x01_x0041_</r>", "&amp;"),
    *("@timestamp", "+1", "'@x", "#fail", "|---|", "| a |", "__label__a", "nlu:", "- intent: a", "{}", "a,b\nc,d\ne"),
]
pieces = st.sampled_from(MISLEADING) | st.text(max_size=6)
texts = (pieces | st.builds(str.__add__, pieces, pieces)).filter(lambda text: not {*text} & {"\ufffe", "\uffff"})


@st.composite
def tables(draw):
    names = draw(st.just(["text", "label"]) | st.lists(texts.filter(bool), min_size=1, max_size=3, unique=True))
    row = st.tuples(*[texts | st.none() | st.sampled_from(names)] * len(names))
    rows = draw(
        st.lists(
            row.filter(lambda cells: any(cell and cell.strip() not in ("", "\x1a") for cell in cells)),
            min_size=1,
            max_size=6,
        )
    )
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def read(path):
    """An empty cell and a missing one are the same in most formats."""
    return [{name: cell or None for name, cell in row.items()} for row in open_table(path).rows()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trips")


@pytest.mark.parametrize(("first", "second"), list(permutations(ENDINGS, 2)))
@settings(max_examples=8)
@given(rows=tables())
def test_any_names_labels_and_texts_go_through_each_pair_of_formats_and_back(folder, first, second, rows):
    paths = [folder / f"a.{first}", folder / f"b.{second}", folder / f"c.{first}"]
    tunefork.write_rows(paths[0], rows)
    tunefork.convert(paths[0], paths[1])
    tunefork.convert(paths[1], paths[2])
    assert read(paths[2]) == [{name: cell or None for name, cell in row.items()} for row in rows]


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "json"])
@settings(max_examples=100)
@given(rows=tables())
def test_a_text_format_gives_back_its_names_and_cells_trip_after_trip(folder, ending, rows):
    tunefork.write_rows(folder / f"a.{ending}", rows)
    tunefork.convert(folder / f"a.{ending}", folder / f"b.{ending}")
    assert read(folder / f"b.{ending}") == [{name: cell or None for name, cell in row.items()} for row in rows]


lines = texts.filter(lambda text: text.strip() and text == text.rstrip() and not {*text} & {*"\r\n\x1a"})


@settings(max_examples=200)
@given(written=st.lists(lines, min_size=1, max_size=4))
def test_any_lines_of_text_are_read_back(folder, written):
    tunefork.write_rows(folder / "a.txt", written)
    assert read(folder / "a.txt") == [{"text": line} for line in written]


@pytest.mark.parametrize("ending", [*ENDINGS, "csv.gz"])
@pytest.mark.parametrize(
    "table",
    [
        [["who", "said"], ["ann", "who"], ["who", "said"], ["bob", "said"]],
        [["2023", "2024"], ["1", "2"], ["3", "4"]],
        [["a", "b"], ["text", "label"], ["It works.", "yes"], ["It broke.", "no"]],
        [["item", "n"], ["tea", "1"], ["rice", "2"], ["Total", "3"]],
        [["How was it?"], ["text"], ["a;b"], ["c;d"]],
        [["a", " b"], ["x", " y"], ["z", " w"]],
    ],
)
def test_rows_that_look_like_headers_or_totals_stay_rows(tmp_path, table, ending):
    rows = [dict(zip(table[0], cells, strict=True)) for cells in table[1:]]
    tunefork.write_rows(tmp_path / f"rows.{ending}", rows)
    assert read(tmp_path / f"rows.{ending}") == rows


@pytest.mark.parametrize(
    "texts", [["0 stars", "1 star", "0 again"], ["12 7", "3"], ["text,label", "a,b"], ["{}", "{}"]]
)
def test_lines_of_text_stay_texts(tmp_path, texts):
    tunefork.write_rows(tmp_path / "rows.txt", texts)
    assert read(tmp_path / "rows.txt") == [{"text": text} for text in texts]


def test_a_workbook_refuses_what_xml_cannot_hold(tmp_path):
    with pytest.raises(tunefork.TuneforkError, match=r"cannot hold U\+FFFF"):
        tunefork.write_rows(tmp_path / "rows.xlsx", ["a\uffff"])
    assert not list(tmp_path.iterdir())


def test_only_a_file_that_would_be_misread_is_marked(tmp_path):
    tunefork.write_rows(tmp_path / "plain.csv", [{"text": "Good.", "label": "1"}])
    tunefork.write_rows(tmp_path / "marked.csv.gz", [{"1": "2", "3": "4"}])
    assert (tmp_path / "plain.csv").read_bytes().decode() == "\ufefftext,label\r\nGood.,1\r\n"
    assert gzip.decompress((tmp_path / "marked.csv.gz").read_bytes()).decode() == '\ufeff"1","3"\n2,4\r\n'


@pytest.mark.parametrize("ending", ENDINGS)
def test_labels_that_are_fractions_stay_the_same_labels(tmp_path, ending):
    tunefork.write_rows(tmp_path / f"a.{ending}", [{"text": "a", "label": label} for label in (3.1, 0.7, 2.0, None)])
    tunefork.convert(tmp_path / f"a.{ending}", tmp_path / "b.csv")
    assert [label_key(row["label"]) for row in read(tmp_path / "b.csv")] == ["3.1", "0.7", "2", ""]


@pytest.mark.parametrize("number", [1600000007.25, 16777217.0, [0.5, -1700000100.0]])
def test_tfrecord_refuses_to_change_a_whole_digit(tmp_path, number):
    rows = [{"x": [1.0] if isinstance(number, list) else 1.0}, {"x": number}]
    with pytest.raises(tunefork.TuneforkError, match=r"would become .*column 'x', row 2"):
        tunefork.write_rows(tmp_path / "a.tfrecord", rows)
    assert not list(tmp_path.iterdir())


def test_tfrecord_rounds_fractions_and_numbers_that_read_the_same(tmp_path):
    numbers = [0.99999999999, 123456.789, -1e30]
    tunefork.write_rows(tmp_path / "a.tfrecord", {"x": numbers})
    assert [row["x"] for row in read(tmp_path / "a.tfrecord")] == pytest.approx(numbers, rel=1e-7)
