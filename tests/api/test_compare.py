import math

import pytest
import transformers

import tunefork
from tests import tiny
from tests.language_modeling import models
from tests.language_modeling.models import TEXTS, column
from tunefork import TuneforkError

SENTENCES = [row["content"] for row in tiny.ROWS]
ROW = [2, *range(10, 24), 3]


def against(pair):
    return {"against": pair["model"], "against_tokenizer": pair["tokenizer"]}


def test_the_half_window_gives_each_half_its_own_start_and_end():
    pair = models.masked()
    (row,) = tunefork.compare([ROW], against_window=8, **pair).output
    halves = models.pll(pair, [*ROW[:8], 3]) + models.pll(pair, [2, *ROW[8:]])
    assert (row["logprob"], row["against_logprob"]) == pytest.approx((models.pll(pair, ROW), halves), abs=1e-3)


def test_each_half_of_a_causal_row_begins_with_the_start_token():
    pair = models.causal()
    start = pair["tokenizer"].bos_token_id
    expected = sum(sum(models.causal_logprobs(pair, [start, *half])) for half in (ROW[:8], ROW[8:]))
    result = tunefork.compare([ROW], against_window=8, **pair)
    assert column(result, "against_logprob") == pytest.approx([expected], abs=1e-3)


def test_with_a_stride_the_windows_slide_as_in_score():
    pair = models.causal()
    result = tunefork.compare([ROW], against_window=8, stride=2, **pair)
    assert result.against_perplexity == pytest.approx(tunefork.score([ROW], window=8, stride=2, **pair).perplexity)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_smaller_model_gets_rows_in_parts_but_a_row_too_long_for_both_is_refused(swapped):
    large, small = models.masked(max_position_embeddings=16), models.masked(max_position_embeddings=9, seed=1)
    options = small | against(large) if swapped else large | against(small)
    halves = models.pll(small, [*ROW[:8], 3]) + models.pll(small, [2, *ROW[8:]])
    found = column(tunefork.compare([ROW], **options), "logprob" if swapped else "against_logprob")
    assert found == pytest.approx([halves], abs=1e-3)
    with pytest.raises(TuneforkError, match="17 tokens is too long"):
        tunefork.compare([[*ROW, 3]], **options)


def test_both_sides_get_the_same_corruptions():
    options = {"method": "masked", "random_rate": 0.5, "repeats": 3}
    result = tunefork.compare(SENTENCES, **models.masked(), **against(models.masked()), **options)
    assert (result.difference, *result.interval) == pytest.approx((0, 0, 0), abs=1e-4)
    halved = tunefork.compare(SENTENCES, **models.masked(), against_window=3, **options)
    assert column(halved, "tokens") == column(halved, "against_tokens") == column(result, "tokens")


def test_pairing_shows_a_difference_that_the_separate_intervals_hide():
    pair, other = models.masked(), models.masked()
    other["model"].cls.predictions.bias.data[:5] += 0.1  # more for special tokens, so less for every target
    result, alone = tunefork.compare(SENTENCES, **pair, **against(other)), tunefork.score(SENTENCES, **pair)
    assert result.difference == pytest.approx(result.perplexity - result.against_perplexity)
    assert result.interval[0] < result.difference < result.interval[1] < 0
    assert alone.interval[0] < result.against_perplexity < alone.interval[1]


def test_causal_models_with_different_tokenizers_are_compared_in_bits_per_byte(cli, tmp_path):
    other = tiny.byte_tokenizer().train_new_from_iterator(TEXTS, 270, show_progress=False)
    first, second = models.causal(), models.causal(tokenizer=other)
    tunefork.write_rows(tmp_path / "in.txt", TEXTS)
    folders = ["--model", tiny.save(tmp_path / "a", **first), "--against", tiny.save(tmp_path / "b", **second)]
    found = cli("compare", tmp_path / "in.txt", *folders, "--json").json
    nats = sum(column(tunefork.score(TEXTS, **second))) - sum(column(tunefork.score(TEXTS, **first)))
    assert found["measure"] == "bits_per_byte"
    assert found["difference"] == pytest.approx(nats / math.log(2) / len("".join(TEXTS)))
    assert "only bits per byte can be compared" in cli("compare", tmp_path / "in.txt", *folders).out
    with pytest.raises(TuneforkError, match="mean different things"):
        tunefork.compare([ROW], **first, **against(second))


def test_masked_models_with_different_tokenizers_are_refused_with_the_reason():
    cased = transformers.BertTokenizer(vocab=models.piece_tokenizer().get_vocab(), do_lower_case=False)
    for tokenizer in (models.roberta_tokenizer(), cased):
        with pytest.raises(TuneforkError, match="depends on how the text is split"):
            tunefork.compare(TEXTS, **models.masked(), **against(models.masked(tokenizer=tokenizer)))


def test_a_causal_and_a_masked_model_are_refused():
    with pytest.raises(TuneforkError, match="sees both sides"):
        tunefork.compare(TEXTS, **models.masked(), **against(models.causal()))


def test_one_model_at_one_window_is_refused():
    with pytest.raises(TuneforkError, match="nothing to compare"):
        tunefork.compare(TEXTS, **models.masked())
