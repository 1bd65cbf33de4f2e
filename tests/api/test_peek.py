import datetime

import tunefork


def test_peek_says_how_a_file_from_a_chinese_excel_is_read(cli, tmp_path):
    (tmp_path / "a.csv").write_bytes("五月评论;\r\n标签;评论\r\n1;很快，好吃\r\n;\r\n0;\r\n".encode("gb18030"))
    result = cli("peek", tmp_path / "a.csv", "--json").json
    expected = {
        "rows": 2,
        "columns": ["标签", "评论"],
        "missing": {"标签": 0, "评论": 1},
        "text": "评论",
        "label": "标签",
        "skipped": 1,
        "encoding": "gb18030",
        "separator": ";",
        "header": True,
        "first_rows": [{"标签": "1", "评论": "很快，好吃"}, {"标签": "0", "评论": ""}],
    }
    assert {key: result[key] for key in expected} == expected
    assert "五月评论" in result["notes"][1]


def test_peek_shows_markup_and_control_characters_as_text(cli, tmp_path):
    (tmp_path / "a.csv").write_text("text,[/x]\n[bold]a\x1b[2J,1\n")
    shown = cli("peek", tmp_path / "a.csv").out
    assert "1 row, 2 columns" in shown
    assert "[bold]a\\x1b[2J" in shown


def test_peek_checks_every_row(cli, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n' * 5000 + "{broken\n")
    outcome = cli("peek", tmp_path / "a.jsonl")
    assert outcome.code == 2
    assert "line 5,001" in outcome.err


def test_peek_names_types_and_gives_any_value_as_json():
    result = tunefork.peek([{"input_ids": [1, 2], "day": datetime.date(2024, 2, 1), "share": 0.5}])
    assert result.types == {"input_ids": "list of integer", "day": "date", "share": "number"}
    assert (result.ids, result.text, result.first_rows[0]["day"]) == ("input_ids", None, "2024-02-01")


def test_peek_reports_a_loss_once(cli, tmp_path):
    tunefork.write_rows(tmp_path / "a.tfrecord", ["fine", "dull"])
    (tmp_path / "a.tfrecord").write_bytes((tmp_path / "a.tfrecord").read_bytes().replace(b"dull", b"dill"))
    outcome = cli("peek", tmp_path / "a.tfrecord", "--skip-damaged", "--json")
    assert (outcome.json["rows"], outcome.json["damaged"], outcome.err.count("skipped at least")) == (1, 1, 1)
