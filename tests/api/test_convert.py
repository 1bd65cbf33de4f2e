import json

import pyarrow.parquet as pq
import pytest

import tunefork
from tests import tiny
from tunefork.data.reading import open_table

ROWS = [{"text": "a good film", "label": "1"}, {"text": "bad", "label": "0"}, {"text": "very very good", "label": "1"}]
TEXTS = [row["text"] for row in ROWS]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "in.csv").write_text("text,label\na good film,1\n\nbad,0\nvery very good,1\n")
    return tmp_path / "in.csv"


def read(path):
    return list(open_table(path).rows())


def test_rows_survive_a_tour_of_the_formats(cli, data):
    assert cli("convert", data, data.with_suffix(".json"), "--json").json["skipped"] == 1
    for ending in [".tfrecord", ".xlsx", ".parquet", ".tsv", ".jsonl"]:
        assert "Wrote 3 rows" in cli("convert", data, data.with_suffix(ending)).out
        data = data.with_suffix(ending)
    assert [json.loads(line) for line in data.read_text().splitlines()] == ROWS


@pytest.mark.parametrize("name, flag", [("out", "--format"), ("out.parquet", "--format"), ("out.txt", "--to")])
def test_the_format_of_the_output_can_be_named(cli, data, name, flag):
    assert cli("convert", data, data.with_name(name), flag, "parquet").code == 0
    assert pq.read_table(data.with_name(name)).to_pylist() == ROWS


def test_format_describes_the_input_when_the_output_has_an_ending(data):
    assert tunefork.convert(data, data.with_name("out.jsonl"), format="text").rows == 4
    assert tunefork.convert(data, data.with_name("again.jsonl"), format="jsonl").rows == 3


def test_the_input_is_never_overwritten(cli, data):
    before = data.read_bytes()
    assert "also the input" in cli("convert", data.parent, data).err
    assert data.read_bytes() == before


def test_limit_and_text_pick_rows_and_a_column(data):
    tunefork.convert(data, data.with_name("out.txt"), text="label", limit=2)
    assert data.with_name("out.txt").read_text() == "1\n0\n"


def test_damage_stops_the_conversion_unless_it_is_skipped_and_counted(cli, tmp_path):
    path = tmp_path / "in.tfrecord"
    tunefork.write_rows(path, ROWS)
    path.write_bytes(path.read_bytes().replace(b"bad", b"bed"))
    assert cli("convert", path, tmp_path / "out.csv").code == 2
    assert not (tmp_path / "out.csv").exists()
    result = cli("convert", path, tmp_path / "out.csv", "--skip-damaged", "--json").json
    assert (result["rows"], result["damaged"]) == (2, 1)


@pytest.mark.parametrize("make", [tiny.word_tokenizer, tiny.byte_tokenizer])
def test_token_ids_are_those_of_the_tokenizer(tmp_path, make):
    tokenizer = make()
    result = tunefork.convert([*ROWS, {"text": "", "label": "0"}], tmp_path / "a.tfrecord", tokenizer=tokenizer)
    expected = tokenizer(TEXTS)["input_ids"]
    assert read(tmp_path / "a.tfrecord") == [
        {"input_ids": ids, "label": row["label"]} for ids, row in zip(expected, ROWS, strict=True)
    ]
    assert (result.tokens, result.skipped) == (sum(map(len, expected)), 1)


def test_packed_rows_of_a_masked_model_each_have_their_special_tokens(cli, data, classifier_folder):
    outcome = cli("convert", data, data.with_name("a.parquet"), "--tokenizer", classifier_folder, "--pack", 7)
    tokens = ["[CLS]", "a", "good", "film", "[SEP]", "bad", "[SEP]"]
    assert read(data.with_name("a.parquet")) == [{"input_ids": tiny.word_tokenizer().convert_tokens_to_ids(tokens)}]
    assert "left out the last 3 tokens" in outcome.err


@pytest.mark.parametrize("length", [1, 3])
def test_packed_rows_of_a_causal_model_are_the_texts_with_an_end_token_between(tmp_path, length):
    tokenizer = tiny.byte_tokenizer()
    tunefork.convert(TEXTS, tmp_path / "a.jsonl", tokenizer=tokenizer, pack=length)
    stream = tokenizer(tokenizer.eos_token.join(TEXTS))["input_ids"]
    expected = [stream[start : start + length] for start in range(0, len(stream) - length + 1, length)]
    assert [row["input_ids"] for row in read(tmp_path / "a.jsonl")] == expected


@pytest.mark.parametrize(
    "options, said",
    [
        ({"pack": 8, "tokenizer": None}, "needs tokenizer="),
        ({"pack": 2}, "must be above 2"),
        ({"pack": 99}, "too few for one row"),
        ({"shards": 0}, "shards= is 0"),
        ({"format": "docx"}, "unknown format"),
        ({"text": "label", "tokenizer": None}, "text= is for tokenizer="),
        ({"text": "body"}, "no column 'body'"),
    ],
)
def test_a_wrong_call_is_refused_and_writes_nothing(data, options, said):
    with pytest.raises(tunefork.TuneforkError, match=said):
        tunefork.convert(data, data.with_name("a.jsonl"), **{"tokenizer": tiny.word_tokenizer()} | options)
    assert list(data.parent.iterdir()) == [data]
