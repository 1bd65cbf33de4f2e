"""Rows that are too long or too deep are refused in little memory, and long ones within the limit are read."""

import bz2
import gzip
import json
import zipfile

import pytest

import tunefork
from tests.data.capped import capped
from tunefork import TuneforkError
from tunefork.data import limits
from tunefork.data.reading import open_table

MEGABYTE = 1 << 20


def refusal(path):
    code, printed = capped("peek", path)
    assert code == 2, printed
    return printed


def two_gigabytes(path, start, piece):
    """Both formats let packed pieces follow each other, so one megabyte is packed once."""
    pack = bz2.compress if path.suffix == ".bz2" else gzip.compress
    path.write_bytes(pack(start) + pack(piece * (MEGABYTE // len(piece))) * 2048)
    return path


@pytest.mark.parametrize(
    "name, start, piece",
    [
        ("a.txt.gz", b"first\n", b"word "),
        ("a.txt.bz2", b"first\n", b"a"),
        ("a.csv.gz", b"text,label\n", b"word "),
        ("a.csv.gz", b'text,label\n"', b"word " * 15 + b"\n"),
        ("a.jsonl.gz", b'{"text": "a"}\n{"text": "', b"word "),
        ("a.jsonl.gz", b'{"text": "a"}\n[', b"1,"),
        ("a.json.gz", b'[{"text": "a"},\n{"text": "', b"word "),
        ("a.json.gz", b'\n{"rows": [{"text": "', b"word "),
    ],
    ids=["line", "bzip2", "cell", "cell of many lines", "string", "ids", "in an array", "in an object"],
)
def test_a_row_of_two_gigabytes_is_refused_in_little_memory(tmp_path, name, start, piece):
    said = refusal(two_gigabytes(tmp_path / name, start, piece))
    assert "line 2: a row is longer than 120,000,000 bytes" in said


def test_an_archive_that_unpacks_to_far_more_than_text_does_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "word")
        archive.infolist()[0].file_size = 2000 * MEGABYTE
    assert "more than 100 times its size" in refusal(tmp_path / "a.zip")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", '{"a": 1}\n' + "[" * 5_000_000, "line 2: a row is nested more than 40 deep"),
        ("a.yml", "nlu: " + "[" * 5_000_000, "line 1: it is nested more than 40 deep"),
        ("a.yml", "- " * 1_000_000, "line 1: it is nested more than 40 deep"),
        (
            "a.yml",
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)) + "nlu: *a12",
            "aliases make the file more than 10 times as large",
        ),
    ],
    ids=["json", "yaml", "yaml blocks", "aliases"],
)
def test_deep_nesting_and_aliases_are_refused_in_little_memory(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert message in refusal(tmp_path / name)


@pytest.mark.parametrize("ending", ["txt", "csv", "jsonl", "json"])
def test_only_a_row_counts_towards_the_limit_and_not_the_rows_around_it(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(limits, "LONGEST_ROW", 6 * MEGABYTE)
    rows = [{"text": "word " * count + "end"} for count in (1, MEGABYTE, MEGABYTE, *[1000] * 1500)]
    tunefork.write_rows(tmp_path / f"a.{ending}", rows)
    assert list(open_table(tmp_path / f"a.{ending}").rows()) == rows


def test_a_long_cell_of_many_lines_is_read_with_the_rows_after_it(rows_of):
    book = 'He said "no".\r\n' * 200_000
    rows = rows_of("a.csv", 'text,label\n"' + book.replace('"', '""') + '",long\n' + "Short.,short\n" * 20_000)
    assert rows == [{"text": book, "label": "long"}, *[{"text": "Short.", "label": "short"}] * 20_000]


@pytest.mark.parametrize("wrapped", [False, True])
def test_json_on_one_line_may_be_longer_than_a_row(rows_of, monkeypatch, wrapped):
    monkeypatch.setattr(limits, "LONGEST_ROW", 3 * MEGABYTE)
    rows = [{"text": "word " * 1000}] * 2000
    assert rows_of("a.json", json.dumps({"rows": rows} if wrapped else rows)) == rows


def nested(levels):
    return {"text": "[" * 50, "deep": json.loads("[" * (levels - 1) + "1" + "]" * (levels - 1))}


def test_the_deepest_row_that_is_read_also_comes_back_from_parquet(tmp_path):
    tunefork.write_rows(tmp_path / "a.jsonl", [nested(40)])
    tunefork.convert(tmp_path / "a.jsonl", tmp_path / "a.parquet")
    assert list(open_table(tmp_path / "a.parquet").rows()) == [nested(40)]


def test_a_row_one_level_deeper_is_neither_read_nor_written(tmp_path, rows_of):
    with pytest.raises(TuneforkError, match="line 1: a row is nested more than 40 deep"):
        rows_of("a.jsonl", json.dumps(nested(41)))
    with pytest.raises(TuneforkError, match=r"nested .* 40"):
        tunefork.write_rows(tmp_path / "b.jsonl", [nested(41)])
