import numpy as np
import pytest

import tunefork
from tests import tiny
from tests.language_modeling import models
from tunefork import TuneforkError
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.language_modeling.corpus import Corpus
from tunefork.language_modeling.new_tokenizer import learn_tokenizer
from tunefork.language_modeling.scorer import Scorer, Settings
from tunefork.language_modeling.training_rows import RowReader, TokenRows, hold_out, sample
from tunefork.models.loading import load

LONG = " ".join(row["content"] for row in tiny.ROWS)
CLS, SEP, MASK = 2, 3, 4


def corpus(data):
    return Corpus.of(open_table(data, ReadOptions()), None, None, None)


def read(data, kind, pair, limit=None, **settings):
    loaded = load(pair["model"], kind, tiny.CPU.device, pair["tokenizer"])
    return RowReader(corpus(data), Scorer(loaded, tiny.CPU, Settings(kind, any_length=True, **settings))).read(limit)


def token_rows(rows):
    held = TokenRows()
    for row in rows:
        held.append(row)
    return held


@pytest.mark.parametrize("tokenizer", [tiny.byte_tokenizer, tiny.word_tokenizer, models.roberta_tokenizer])
@pytest.mark.parametrize("window", [None, 1, 10])
def test_a_long_causal_row_has_each_token_and_then_the_end_token_predicted_once(tokenizer, window):
    tokenizer = tokenizer()
    rows = read([LONG], "causal", models.causal(tokenizer=tokenizer), window=window)
    end = tokenizer.eos_token_id or tokenizer.sep_token_id
    assert [token for row in rows for token in row[1:]] == [*tokenizer.encode(LONG, add_special_tokens=False), end]
    assert rows[0][0] == (tokenizer.bos_token_id or tokenizer.cls_token_id)
    assert max(map(len, rows)) - 1 <= (window or 64)


def test_a_long_masked_row_is_cut_into_framed_parts_that_fit_robertas_positions():
    pair = models.masked("roberta", tiny.word_tokenizer(), max_position_embeddings=20)  # they start at 1
    rows = read([LONG], "masked", pair)
    assert [token for row in rows for token in row[1:-1]] == pair["tokenizer"].encode(LONG)[1:-1]
    assert {(row[0], row[-1]) for row in rows} == {(CLS, SEP)}
    assert max(map(len, rows)) <= min(19, min(map(len, rows)) + 1)


def test_rows_of_ids_get_one_end_token_and_keep_id_0_but_blocks_of_running_text_get_none():
    pair = models.causal()
    end = pair["tokenizer"].eos_token_id
    given = [[5, 0], [end, 6, end], [7, 8, 9]]
    assert list(read(given, "causal", pair)) == [[end, 5, 0, end], [end, 6, end], [end, 7, 8, 9, end]]
    blocks = [list(range(start, start + 16)) for start in (1, 17)]
    assert list(read(blocks, "causal", pair)) == [[end, *block] for block in blocks]


def test_berts_pretraining_shards_lose_their_padding_and_stored_masks_and_keep_their_segments(tmp_path):
    record = {
        "input_ids": [CLS, MASK, 8, SEP, 20, SEP, 0, 0],
        "input_mask": [1, 1, 1, 1, 1, 1, 0, 0],
        "segment_ids": [0, 0, 0, 0, 1, 1, 0, 0],
        "masked_lm_positions": [1, 4, 0],
        "masked_lm_ids": [7, 9, 0],
        "masked_lm_weights": [1.0, 1.0, 0.0],
        "next_sentence_labels": [1],
    }
    tunefork.write_rows(tmp_path / "part-0.tfrecord", [record | {"segment_ids": [0] * 8}])
    tunefork.write_rows(tmp_path / "part-1.tfrecord", [record])
    rows = read(tmp_path, "masked", models.masked())
    assert list(rows) == [[CLS, 7, 8, SEP, 9, SEP]] * 2
    assert [rows.types(0), rows.types(1)] == [None, [0, 0, 0, 0, 1, 1]]
    with pytest.raises(TuneforkError, match=r"masked_lm_positions does not fit the row .*row 2"):
        read([record, record | {"masked_lm_positions": [1, 8, 0]}], "masked", models.masked())


def test_a_limit_samples_the_whole_of_a_sorted_file():
    rows = read(["good"] * 1500 + ["bad"] * 1500, "masked", models.masked(), limit=200)
    assert len(rows) == 200
    assert 70 < list(rows).count(rows[0]) < 130


def test_a_tokenizer_that_does_not_know_the_text_gets_a_warning(capsys):
    read(["good привет"], "masked", models.masked())
    assert "50% of the tokens are unknown" in capsys.readouterr().err


def test_no_copy_of_a_held_out_row_is_trained_on():
    training, held = hold_out(token_rows([[1, number % 200] for number in range(600)]), visits=10_000, seed=0)
    assert (len(training), len(held)) == (570, 10)
    assert not {tuple(row) for row in training} & {tuple(row) for row in held}


def test_the_rows_to_measure_on_are_bounded_in_number_and_in_tokens():
    rows = token_rows([[1, number] for number in range(30_000)])
    assert [len(hold_out(rows, visits, seed=0)[1]) for visits in (100, 4000, 90_000)] == [64, 200, 1024]
    assert np.sum(sample(token_rows([[1] * 512] * 200), seed=0).lengths) == 65_536


def test_a_learned_tokenizer_keeps_characters_whole_and_spells_those_it_never_saw():
    tokenizer = learn_tokenizer(corpus(["很好吃，很快", "so  good\n很好吃"] * 3), 300, causal=True)
    assert tokenizer.tokenize("很好吃，快") == ["很好吃", "，", "快"]
    text = " Été  𠮷\t好\n"
    assert tokenizer.decode(tokenizer.encode(text)) == "<s>" + text


@pytest.mark.parametrize(("text", "expected"), [("好吃", "好吃快"), ("so good", "好 吃 快")])
def test_a_learned_tokenizer_has_no_line_break_or_space_that_its_text_lacks(text, expected):
    tokenizer = learn_tokenizer(corpus([text]), 300, causal=False)
    assert tokenizer.decode(tokenizer.encode("好 吃\n快")) == f"<s>{expected}</s>"
