import json
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tests.language_modeling import models
from tests.language_modeling.models import TEXTS, column
from tunefork import TuneforkError
from tunefork.models.masked import MaskedModel


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("bert"), **models.masked())


@pytest.fixture(scope="module")
def camembert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("camembert")
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "camembert" / "build.py"))["build"](folder, steps=1)
    return folder


def test_the_command_writes_each_row_with_its_score_and_names_the_method(cli, bert, tmp_path):
    tunefork.write_rows(tmp_path / "in.csv", [{"id": f"00{n}", "review": text} for n, text in enumerate([*TEXTS, ""])])
    found = cli("score", tmp_path / "in.csv", "--model", bert, "--out", tmp_path / "out.jsonl", "--json").json
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    figures = ["method", "texts", "tokens", "perplexity", "interval", "bits_per_byte", "window", "stride"]
    assert list(found) == [*figures, "special_tokens", "unreadable"]
    assert (found["method"], found["texts"], found["tokens"]) == ("pll", 5, 25)
    assert rows[4] == {"id": "004", "review": "", "logprob": 0, "tokens": 0}
    assert found["interval"][0] < found["perplexity"] < found["interval"][1]
    assert "Perplexity by cover" in cli("score", tmp_path / "in.csv", "--model", bert, "--method", "cover").out


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx", "tfrecord"])
def test_scores_per_token_can_be_written_in_any_format(ending, tmp_path):
    rows = [{"text": text} for text in ["", *TEXTS]]
    tunefork.score(rows, per_token=True, out=tmp_path / f"out.{ending}", **models.masked())
    written = [row for batch in tunefork.read_batches(tmp_path / f"out.{ending}") for row in batch.to_pylist()]
    assert len(written) == 5 and "##ly" in str(written[2]["token_strings"])


def test_an_input_column_named_tokens_is_kept_under_another_name():
    (row,) = tunefork.score([{"tokens": [2, 14, 15, 3]}], ids="tokens", **models.masked()).output
    assert (row["input_tokens"], row["tokens"]) == ([2, 14, 15, 3], 2)


@pytest.mark.parametrize("name", ["rows.pickle", "rows.pt", "rows.npy", "rows.npz", "rows.csv"])
def test_padded_ids_in_any_file_score_as_their_text_does(name, tmp_path):
    pair, path = models.masked(), tmp_path / name
    ids = pair["tokenizer"](TEXTS, padding=True)["input_ids"]
    {
        ".pickle": lambda: path.write_bytes(pickle.dumps(ids)),
        ".pt": lambda: torch.save(torch.tensor(ids), path),
        ".npy": lambda: np.save(path, ids),
        ".npz": lambda: np.savez(path, input_ids=ids),
        ".csv": lambda: tunefork.write_rows(path, [{"name": "a row", "numbers": row} for row in ids]),
    }[path.suffix]()
    result = tunefork.score(path, ids="numbers" if path.suffix == ".csv" else None, **pair)
    assert column(result) == pytest.approx(column(tunefork.score(TEXTS, **pair)), abs=1e-3)
    assert result.bits_per_byte is None


def test_shards_made_for_bert_are_scored_with_their_mask_and_segments(tmp_path):
    pair = models.masked()
    ids, types = [2, 14, 15, 3, 16, 17, 3], [0, 0, 0, 0, 1, 1, 1]
    row = {"input_ids": [*ids, 9, 9], "input_mask": [1] * 7 + [0, 0], "segment_ids": [*types, 0, 0]}
    tunefork.write_rows(tmp_path / "bert.tfrecord", [row, row], shards=2)
    expected = sum(models.masked_logprob(pair, ids, target, types=types) for target in (1, 2, 4, 5))
    assert column(tunefork.score(tmp_path, **pair)) == pytest.approx([expected] * 2, abs=1e-3)


@pytest.mark.parametrize("make", [models.masked, models.causal])
def test_what_convert_writes_is_scored_as_it_is(make, tmp_path):
    pair = make(max_position_embeddings=16)
    texts = [row["content"] for row in tiny.ROWS]
    tunefork.convert(texts, tmp_path / "rows.parquet", tokenizer=pair["tokenizer"])
    by_row = tunefork.score(tmp_path / "rows.parquet", **pair)
    assert column(by_row) == pytest.approx(column(tunefork.score(texts, **pair)), abs=1e-3)
    tunefork.convert(texts, tmp_path / "packed.tfrecord", tokenizer=pair["tokenizer"], pack=16)
    packed, special = tunefork.score(tmp_path / "packed.tfrecord", **pair), pair["tokenizer"].all_special_ids
    assert packed.tokens == sum(token not in special for ids in column(packed, "input_ids") for token in ids)


def test_rows_without_start_and_end_tokens_are_scored_as_they_are_with_a_warning(capsys):
    pair = models.masked()
    expected = sum(models.masked_logprob(pair, [14, 15], target) for target in (0, 1))
    assert column(tunefork.score([[14, 15]], **pair)) == pytest.approx([expected], abs=1e-3)
    assert "1 of 1 rows lack the tokenizer's start or end token ([CLS] [SEP])" in capsys.readouterr().err


def test_the_camembert_example_scores_and_compares(cli, camembert):
    common = [camembert / "test.pickle", "--model", camembert / "model", "--tokenizer", camembert / "tokenizer"]
    common += ["--method", "cover", "--limit", 3, "--json"]
    scored, compared = cli("score", *common).json, cli("compare", *common, "--against", camembert / "half").json
    assert scored["tokens"] == compared["tokens"] == compared["against_tokens"] == 3 * 126
    assert compared["perplexity"] == pytest.approx(scored["perplexity"])


def test_convert_reads_a_bare_sentencepiece_file_as_the_model_named_does(camembert, tmp_path):
    text, options = "Camille lit le journal", {"out": tmp_path / "ids.jsonl", "tokenizer": camembert / "tokenizer"}
    with pytest.raises(TuneforkError, match="with model="):
        tunefork.convert([text], **options)
    tunefork.convert([text], model=camembert / "model", **options)
    expected = transformers.CamembertTokenizer.from_pretrained(camembert / "tokenizer")(text)["input_ids"]
    assert json.loads(options["out"].read_bytes()) == {"input_ids": expected}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad-id", ["token id 32005 does not fit", "row 17, position 4", "32,005 rows"]),
        ("too-long", ["a row of 129 tokens", "row 5", "holds 128 tokens", "130 positions"]),
        ("bad-type", ["token type 1 does not fit", "row 9, position 65", "only type 0"]),
    ],
)
def test_each_fault_of_the_camembert_example_has_its_own_message(cli, camembert, name, message):
    models_given = ["--model", camembert / "model", "--tokenizer", camembert / "tokenizer"]
    outcome = cli("score", camembert / f"{name}.pickle", *models_given)
    assert outcome.code == 2 and all(part in outcome.err for part in message), outcome.err


@pytest.mark.parametrize("last", [[2, 999, 3], "the <spk> film"])
def test_a_fault_in_the_last_row_is_found_before_the_first_forward_pass(last, monkeypatch, tmp_path):
    pair = models.masked()
    pair["tokenizer"].add_tokens(["<spk>"])
    monkeypatch.setattr(MaskedModel, "states", lambda *_: pytest.fail("the model ran"))
    with pytest.raises(TuneforkError, match="row 2001"):
        tunefork.score(
            [[2, 14, 3] if isinstance(last, list) else "fine"] * 2000 + [last], **pair, out=tmp_path / "o.csv"
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "causal"}, "needs a causal language model"),
        ({"window": 65}, "holds 64 tokens"),
        ({"window": 0}, "window= is 0"),
        ({"window": 8, "stride": 9}, "tokens would be skipped"),
        ({"repeats": 2}, "repeats= has no effect under pll"),
        ({"method": "cover", "passes": 0}, "passes= is 0"),
        ({"text": "text", "ids": "text"}, "both given"),
        ({"protect": [5]}, "list of strings"),
        ({"report": "page.csv"}, "end its name with .html"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.score(TEXTS, **models.masked(), **options)


def test_data_with_nothing_to_score_is_refused():
    with pytest.raises(TuneforkError, match="nothing to score"):
        tunefork.score([{"text": " "}, {"text": "[SEP]"}], **models.masked())


def test_a_model_changed_behind_autograds_back_is_scored_as_it_now_is():
    pair = models.masked()
    tunefork.score(TEXTS[:1], **pair)
    pair["model"].bert.encoder.layer[0].output.dense.weight.data[3] += 1
    expected = models.pll(pair, pair["tokenizer"](TEXTS[0])["input_ids"])
    assert column(tunefork.score(TEXTS[:1], **pair)) == pytest.approx([expected], abs=1e-3)


def test_memory_does_not_grow_with_the_rows_even_when_they_are_kept(tmp_path):
    pair, peaks = models.causal(), []
    for count in (10, 2_100, 6_300):
        path = tmp_path / f"{count}.jsonl"
        tunefork.write_rows(path, ({"text": "weak", "notes": f"{number:01000}"} for number in range(count)))
        tracemalloc.start()
        result = tunefork.score(path, **pair)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
    assert [int(row["notes"]) for row in result.output] == list(range(6_300))
    assert result.output[-1] == result.output[6_290:][-1] == pickle.loads(pickle.dumps(result)).output[-1]
