import json
from collections import deque

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
import transformers

import tunefork
from tests import tiny
from tests.embedding.folders import TEXTS, plain_folder, sentence_folder, states, write_json
from tunefork import TuneforkError
from tunefork.embedding import streaming

FORMULAS = {
    "cls": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
    "max": lambda rows: rows.max(0),
    "mean": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean": lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return plain_folder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def token_states(folder):
    return [states(folder, text) for text in TEXTS]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("pooling", "name"), [("auto", "mean"), ("first", "cls"), ("last", "lasttoken"), ("max",) * 2])
def test_each_text_gets_the_pooled_states_that_it_has_alone_in_transformers(folder, token_states, pooling, name):
    close(tunefork.embed(TEXTS, model=folder, pooling=pooling).output, list(map(FORMULAS[name], token_states)))


def test_blocks_stream_to_npy_and_parquet_in_input_order(folder, token_states, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_ROWS", 4)
    order = [3, 0, 2, 2, 4, 1, 0, 3, 1, 4, 2]
    tunefork.write_rows(tmp_path / "rows.csv", [{"embedding": f"n{n}", "text": TEXTS[n]} for n in order])
    for name in ("vectors.npy", "vectors.parquet"):
        result = cli("embed", tmp_path / "rows.csv", "--model", folder, "--out", tmp_path / name, "--json").json
        assert (result["rows"], result["dimension"]) == (11, 32)
    expected, table = [token_states[n].mean(0) for n in order], pq.read_table(tmp_path / "vectors.parquet")
    close(np.load(tmp_path / "vectors.npy"), expected)
    close(table["embedding"].to_pylist(), expected)
    assert table["input_embedding"].to_pylist() == [f"n{n}" for n in order]


def test_tokens_get_a_vector_each(folder, token_states, tmp_path):
    tunefork.embed(TEXTS, model=folder, pooling="tokens", out=tmp_path / "tokens.parquet")
    rows = pq.read_table(tmp_path / "tokens.parquet").to_pylist()
    assert rows[2]["token_strings"] == ["[CLS]", "good", "[SEP]"]
    kept = tunefork.embed(TEXTS, model=folder, pooling="tokens", normalize=True).output
    for row, unit, expected in zip(rows, kept, token_states, strict=True):
        close(row["embedding"], expected)
        close(unit, expected / np.linalg.norm(expected, axis=1, keepdims=True))


def test_an_empty_text_keeps_its_place(folder, tmp_path):
    found = tunefork.embed(["good", "", None, "bad end"], model=folder).output
    close(found, [states(folder, text).mean(0) for text in ("good", "", "", "bad end")])
    for name, content in {
        "a.txt": "good\n\n \nbad end\n",
        "a.csv": 'text,n\ngood,1\n\n,\n"",\nbad end,2\n',
        "a.json": '["good", "", null, "bad end"]',
        "a.jsonl": '{"text": "good"}\n\n{}\n""\n{"text": "bad end"}\n',
    }.items():
        (tmp_path / name).write_text(content)
        tunefork.embed(tmp_path / name, model=folder, out=tmp_path / f"{name}.npy")
        close(np.load(tmp_path / f"{name}.npy"), found)


@pytest.mark.parametrize(("name", "line"), [("rows.csv", "good"), ("rows.jsonl", '{"text": "good"}')])
def test_blank_lines_past_the_limit_are_not_counted(folder, tmp_path, name, line):
    (tmp_path / name).write_text("text\n" * (line == "good") + f"{line}\n\n{line}\n\n\n{line}\n", encoding="utf-8")
    assert [tunefork.embed(tmp_path / name, model=folder, limit=limit).skipped for limit in (1, 2, 3)] == [0, 1, 3]


@pytest.mark.parametrize("kind", [deque, iter, lambda texts: dict(enumerate(texts)).values()])
def test_any_sequence_of_texts_gets_a_vector_for_each(folder, kind):
    found = tunefork.embed(kind(["good", "", float("nan"), 3.5, "bad"]), model=folder).output
    close(found[:3], [states(folder, text).mean(0) for text in ("good", "", "")])
    assert not found[3].any()  # "3.5" is not empty, and its digits are unknown


@pytest.mark.peer
def test_the_missing_texts_of_a_pandas_or_datasets_column_keep_their_places(folder):
    pandas, datasets = map(pytest.importorskip, ("pandas", "datasets"))
    texts, expected = ["good", None, "", "bad"], [states(folder, text).mean(0) for text in ("good", "", "", "bad")]
    for column in (pandas.Series(texts, dtype="string"), datasets.Dataset.from_dict({"text": texts})["text"]):
        close(tunefork.embed(column, model=folder).output, expected)


def test_json_lines_keep_the_input_rows_as_they_were(folder, token_states, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_ROWS", 2)
    rows = [{"id": [7, "x", 2**70][n % 3], "text": text, "meta": {f"key{n}": n}} for n, text in enumerate(TEXTS)]
    rows[1] = dict(reversed(rows[1].items()))
    tunefork.embed(rows, model=folder, out=tmp_path / "rows.jsonl")
    found = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    close([row.pop("embedding") for row in found], [tokens.mean(0) for tokens in token_states])
    assert found == rows


def test_a_model_of_text_and_images_is_refused():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 8, "patch_size": 4})
    with pytest.raises(TuneforkError, match="not a text encoder"):
        tunefork.embed(TEXTS, model=transformers.CLIPModel(config), tokenizer=tiny.word_tokenizer())


def test_a_pair_is_one_input_whose_longer_text_is_cut_and_counted(folder, capsys):
    rows = [{"doc": "good film", "code": "the end was bad " * 9}, {"doc": "the cast " * 9, "code": "dull"}]
    rows.append({"doc": "good", "code": "bad"})
    result = tunefork.embed(rows, model=folder, pair="code", max_length=12)
    close(result.output, [states(folder, *row.values(), truncation=True, max_length=12).mean(0) for row in rows])
    assert result.truncated == 2
    assert "truncated 2 of 3 inputs to 12 tokens" in capsys.readouterr().err


def test_the_codebert_layout_has_one_separator_where_roberta_has_two(tmp_path):
    vocabulary = {token: number for number, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", "b"])}
    tokenizer = transformers.RobertaTokenizer(vocab=vocabulary, merges=[])
    options = {"model": tiny.build(transformers.AutoModel, "roberta", 7), "tokenizer": tokenizer, "pair": "code"}
    for layout, expected in (("auto", "<s> a </s> </s> b </s>"), ("codebert", "<s> a </s> b </s>")):
        out = tmp_path / f"{layout}.jsonl"
        tunefork.embed([{"text": "a", "code": "b"}], pooling="tokens", pair_layout=layout, out=out, **options)
        assert json.loads(out.read_text())["token_strings"] == expected.split()


def test_a_causal_model_pools_its_last_token(generator_folder):
    result = tunefork.embed([*TEXTS, ""], model=generator_folder)
    close(result.output[:-1], [states(generator_folder, text)[-1] for text in TEXTS])
    assert result.pooling == "last"
    with pytest.raises(TuneforkError, match="first token sees none"):
        tunefork.embed(TEXTS, model=generator_folder, pooling="first")


def test_all_of_a_folders_pooling_modes_are_joined_in_its_order_without_the_prompt(folder, tmp_path):
    pooling = {"pooling_mode": list(FORMULAS), "include_prompt": False}
    sentence_folder(tmp_path, pooling, model={"prompts": {"query": "film : "}, "default_prompt_name": "query"})
    rows = states(folder, "film : bad end")[3:]
    pooled = {name: formula(rows) for name, formula in FORMULAS.items()}
    pooled["weightedmean"] = np.average(rows, 0, [4, 5, 6])
    close(tunefork.embed(TEXTS, model=tmp_path).output[-1], np.concatenate(list(pooled.values())))


def test_an_old_folders_layers_length_and_case_are_honoured(folder, tmp_path):
    layers = [("Dense", {"in_features": 32, "out_features": 6}), ("Normalize", None)]
    transformer = {"max_seq_length": 5, "do_lower_case": True}
    sentence_folder(tmp_path, {"pooling_mode_cls_token": True}, layers, transformer, inside="0_Transformer")
    cased = transformers.BertTokenizer(vocab=tiny.word_tokenizer().get_vocab(), do_lower_case=False)
    cased.save_pretrained(tmp_path / "0_Transformer")
    weight, bias = np.random.default_rng(0).normal(0, 0.1, (6, 32)).astype("f"), np.linspace(-1, 1, 6, dtype="f")
    safetensors.numpy.save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
    expected = np.tanh(weight @ states(folder, "the film was")[0] + bias)
    result = tunefork.embed(["THE Film was good"], model=tmp_path)
    close(result.output, [expected / np.linalg.norm(expected)])
    assert result.truncated == 1


def test_a_layers_pickled_weights_are_read_but_never_run(folder, tmp_path):
    sentence_folder(tmp_path, {"pooling_mode": "cls"}, [("Dense", {"in_features": 32, "out_features": 2})])
    file = tmp_path / "2_Dense/pytorch_model.bin"
    torch.save({"linear.weight": torch.eye(2, 32), "linear.bias": torch.ones(2)}, file)
    close(tunefork.embed(["good"], model=tmp_path).output[0], np.tanh(states(folder, "good")[0, :2] + 1))
    torch.save({"linear.weight": print}, file)
    with pytest.raises(TuneforkError, match="would run code"):
        tunefork.embed(["good"], model=tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("modules.json", [{"path": "", "type": "sentence_transformers.models.StaticEmbedding"}], "StaticEmbedding"),
        ("modules.json", [{"path": "", "type": "mine.Transformer"}], "mine.Transformer"),
        ("modules.json", {"not": "a list"}, "cannot read the sentence-transformers settings"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling 'median'"),
        ("1_Pooling/config.json", {}, "missing or empty"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
    ],
)
def test_what_a_folder_says_and_cannot_be_honoured_is_refused(tmp_path, file, content, message):
    write_json(sentence_folder(tmp_path, {"pooling_mode": "mean"}) / file, content)
    with pytest.raises(TuneforkError, match=message):
        tunefork.embed(TEXTS, model=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "vectors.csv"}, "End the name with .npy"),
        ({"out": "vectors.npy", "pooling": "tokens"}, "rows differ in length"),
        ({"max_length": 65}, "holds 64 tokens"),
        ({"max_length": 2}, "no room for text"),
        ({"max_length": 5, "prompt": "the film : "}, "leaves none of 5 for the text"),
        ({"pair": "code"}, "no column 'code'"),
        ({"pair_layout": "codebert"}, "without pair="),
    ],
)
def test_a_wrong_call_is_explained_and_writes_nothing(folder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TuneforkError, match=message):
        tunefork.embed(TEXTS, model=folder, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.hub
def test_a_hub_name_brings_its_pooling_normalisation_and_length_limit():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    result = tunefork.embed(["A man plays a flute.", "word " * 300], model=name)
    expected = states(name, "A man plays a flute.").mean(0)
    close(result.output[0], expected / np.linalg.norm(expected))
    assert result.truncated == 1  # at the 256 of its settings, not the 512 of its transformer
