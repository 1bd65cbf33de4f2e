import math

import pytest
import torch
from tokenizers import processors

import tunefork
from tests import tiny
from tests.language_modeling import models
from tests.language_modeling.models import TEXTS, column
from tunefork import TuneforkError
from tunefork.models.masked import MaskedModel
from tunefork.runtime.devices import Compute

METHODS = ["causal", "pll", "pll-word", "masked", "cover"]
LONG = " ".join(row["content"] for row in tiny.ROWS[::5])


def close(expected):
    return pytest.approx(expected, abs=1e-3)


def pair_for(method, **overrides):
    return models.causal(**overrides) if method == "causal" else models.masked(**overrides)


@pytest.fixture
def inputs(monkeypatch):
    """Every row of ids that a masked model is run on."""
    seen, states = [], MaskedModel.states

    def spy(self, batch, at):
        seen.extend(row.tolist() for row in batch.ids.split(batch.lengths))
        return states(self, batch, at)

    monkeypatch.setattr(MaskedModel, "states", spy)
    return seen


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_causal_equals_a_plain_loop_that_begins_with_the_start_token(family):
    pair = models.causal(family)
    rows = [[pair["tokenizer"].bos_token_id, *pair["tokenizer"](text)["input_ids"]] for text in TEXTS]
    result = tunefork.score(TEXTS, **pair)
    assert result.method == "causal"
    assert column(result) == close([sum(models.causal_logprobs(pair, row)) for row in rows])
    assert column(result, "tokens") == [len(row) - 1 for row in rows]


@pytest.mark.parametrize("family", ["bert", "camembert", "modernbert"])
def test_pll_equals_a_plain_loop(family):
    pair = models.masked(family)
    result = tunefork.score(TEXTS, **pair)
    assert result.method == "pll"
    assert column(result) == close([models.pll(pair, pair["tokenizer"](text)["input_ids"]) for text in TEXTS])


def test_pll_word_hides_the_later_pieces_of_a_word_and_not_the_earlier_ones():
    pair = models.masked()
    ids = pair["tokenizer"]("greatlys plot dulled")["input_ids"]  # great ##ly ##s plot dull ##ed
    hidden = {1: [2, 3], 2: [3], 3: [], 4: [], 5: [6], 6: []}
    expected = [models.masked_logprob(pair, ids, target, later) for target, later in hidden.items()]
    result = tunefork.score(["greatlys plot dulled"], method="pll-word", per_token=True, **pair)
    assert result.output[0]["token_logprobs"] == close(expected)


@pytest.mark.parametrize("tokenizer", [models.piece_tokenizer, models.roberta_tokenizer])
def test_pll_word_finds_the_same_words_in_ids_as_in_text(tokenizer):
    pair, texts = models.masked(tokenizer=tokenizer()), [*TEXTS, "naïve 好吃: the  film's end."]
    from_ids = tunefork.score(pair["tokenizer"](texts)["input_ids"], method="pll-word", **pair)
    assert column(from_ids) == close(column(tunefork.score(texts, method="pll-word", **pair)))


def test_cover_masks_every_nth_token_together():
    pair = models.masked()
    ids = pair["tokenizer"](TEXTS[1])["input_ids"]
    own = range(1, len(ids) - 1)
    expected = [models.masked_logprob(pair, ids, n, [m for m in own if (m - n) % 3 == 0]) for n in own]
    result = tunefork.score(TEXTS[1:2], method="cover", passes=3, per_token=True, **pair)
    assert result.output[0]["token_logprobs"] == close(expected)


def test_masked_equals_the_training_loss_of_transformers_on_the_same_corruption(inputs):
    pair = models.masked()
    ids = torch.tensor(pair["tokenizer"](LONG)["input_ids"])
    result = tunefork.score([LONG], method="masked", mask_rate=0.4, per_token=True, **pair)
    labels, picked = torch.full_like(ids, -100), torch.tensor(result.output[0]["token_positions"]) + 1
    labels[picked] = ids[picked]
    loss = pair["model"](torch.tensor(inputs), labels=labels[None]).loss.item()
    assert result.perplexity == pytest.approx(math.exp(loss), rel=1e-4)


def test_masks_depend_on_the_seed_and_the_row_but_not_on_its_form():
    pair = models.masked()

    def picked(rows, **options):
        return column(tunefork.score(rows, method="masked", per_token=True, **pair, **options), "token_positions")

    assert picked([LONG]) == picked([TEXTS[0], LONG])[1:] == picked([pair["tokenizer"](LONG)["input_ids"]])
    assert picked([LONG]) != picked([LONG], seed=1)
    assert len(set(picked([LONG], repeats=8)[0])) > 2 * len(picked([LONG])[0])


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_row_order_or_batch_size(method, monkeypatch):
    pair, texts = pair_for(method), [*TEXTS, LONG, f"{LONG} {LONG}"]
    usual = tunefork.score(texts, method=method, **pair)
    monkeypatch.setattr(Compute, "batch_tokens", 3)
    other = tunefork.score(texts[::-1], method=method, **pair)
    assert column(other)[::-1] == close(column(usual))
    assert (other.perplexity, *other.interval) == pytest.approx((usual.perplexity, *usual.interval), rel=1e-5)


def test_perplexity_is_weighted_by_tokens_and_bits_by_bytes():
    texts = ["weak", LONG, "很好"]
    result = tunefork.score(texts, **models.causal())
    assert result.perplexity == pytest.approx(math.exp(-sum(column(result)) / sum(column(result, "tokens"))))
    assert result.bits_per_byte == pytest.approx(-sum(column(result)) / math.log(2) / (4 + len(LONG) + 6))


@pytest.mark.parametrize("stride", [1, 3, 8])
def test_causal_windows_score_each_token_once_given_as_much_as_fits(stride):
    pair = models.causal(max_position_embeddings=8)
    ids = [pair["tokenizer"].bos_token_id, *pair["tokenizer"](LONG)["input_ids"]]
    starts = [max(0, math.ceil((target - 8) / stride)) * stride for target in range(1, len(ids))]
    expected = [models.causal_logprobs(pair, ids[start : target + 1])[-1] for target, start in enumerate(starts, 1)]
    assert tunefork.score([LONG], stride=stride, per_token=True, **pair).output[0]["token_logprobs"] == close(expected)


@pytest.mark.parametrize("method", METHODS)
def test_text_longer_than_the_model_has_each_token_scored_once(method):
    pair = pair_for(method, max_position_embeddings=9)
    options = {"mask_rate": 1.0} if method == "masked" else {}
    result = tunefork.score([LONG], method=method, per_token=True, **pair, **options)
    assert result.output[0]["token_positions"] == list(range(len(pair["tokenizer"].tokenize(LONG))))


def test_a_masked_window_has_its_own_start_and_end_and_the_token_near_its_middle():
    pair = models.masked()
    first, *own, last = pair["tokenizer"](LONG)["input_ids"]
    found = tunefork.score([LONG], window=5, stride=1, per_token=True, **pair).output[0]["token_logprobs"]
    assert found[20] == close(models.masked_logprob(pair, [first, *own[18:23], last], 3))
    assert found[-1] == close(models.masked_logprob(pair, [first, *own[-5:], last], 5))


def opening_tokenizer():
    """Like Llama's: it adds a start token, which is not the end token."""
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    start = [("<s>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    return tokenizer


def test_there_is_exactly_one_start_token_whoever_adds_it():
    pair = models.causal(tokenizer=opening_tokenizer())
    ids = pair["tokenizer"](TEXTS[0])["input_ids"]
    assert ids[0] == pair["tokenizer"].bos_token_id != pair["tokenizer"].eos_token_id
    expected = close([sum(models.causal_logprobs(pair, ids))] * 2)
    assert column(tunefork.score([TEXTS[0], f"<s>{TEXTS[0]}"], **pair)) == expected
    assert column(tunefork.score([ids, ids[1:]], **pair)) == expected


def test_every_window_has_the_start_token_where_the_tokenizer_always_adds_one():
    pair = models.causal(tokenizer=opening_tokenizer())
    start, *own = pair["tokenizer"](LONG)["input_ids"]
    found = tunefork.score([LONG], window=8, per_token=True, **pair).output[0]["token_logprobs"]
    assert found[8:12] == close(models.causal_logprobs(pair, [start, *own[4:12]])[4:])


def test_id_zero_is_a_real_token_in_gpt2_and_a_run_of_it_needs_a_mask():
    pair = models.causal()
    result = tunefork.score([{"input_ids": [0, 7, 0, 0, 0], "attention_mask": [1] * 5}], **pair)
    expected = models.causal_logprobs(pair, [pair["tokenizer"].bos_token_id, 0, 7, 0, 0, 0])
    assert (result.output[0]["tokens"], result.output[0]["logprob"]) == (5, close(sum(expected)))
    with pytest.raises(tunefork.TuneforkError, match="1 of 2 rows of the data end in a run of id 0"):
        tunefork.score([[0, 7, 0, 0, 0], [9, 8]], **pair)


def test_an_end_of_text_inside_a_packed_row_is_context_and_not_a_target():
    pair = models.causal()
    end = pair["tokenizer"].eos_token_id
    a, _, b = models.causal_logprobs(pair, [end, 7, end, 9])
    assert tunefork.score([[7, end, 9]], per_token=True, **pair).output[0]["token_logprobs"] == close([a, b])


@pytest.mark.parametrize("method", METHODS[1:])
def test_special_and_protected_tokens_are_never_masked_or_scored_but_unknown_ones_are(method, inputs):
    tokenizer = models.piece_tokenizer()
    tokenizer.add_tokens(["<spk>", "</spk>"])
    options = {"mask_rate": 1.0} if method == "masked" else {}
    pair, text = models.masked(tokenizer=tokenizer), "<spk> xyz </spk> good [SEP] film"
    result = tunefork.score([text], method=method, protect=["<spk>", "</spk>"], per_token=True, **pair, **options)
    assert result.output[0]["token_strings"] == ["[UNK]", "good", "film"]
    ids = tokenizer(text)["input_ids"]
    assert {tuple(row[n] for n in (0, 1, 3, 5, 7)) for row in inputs} == {tuple(ids[n] for n in (0, 1, 3, 5, 7))}
    assert result.bits_per_byte == pytest.approx(-result.output[0]["logprob"] / math.log(2) / len(" xyz  good  film"))


def test_a_protected_token_that_the_tokenizer_lacks_is_refused():
    with pytest.raises(TuneforkError, match=r"'<spk>' is not a token(.|\n)*\[UNK\]"):
        tunefork.score(TEXTS, protect="<spk>", **models.masked())


def test_random_tokens_come_from_the_ids_that_the_model_has(inputs):
    pair = models.masked()
    known = len(pair["tokenizer"])
    pair["tokenizer"].add_tokens([f"<new{number}>" for number in range(100)])
    tunefork.score([LONG], method="masked", mask_rate=1.0, random_rate=1.0, keep_rate=0.0, repeats=20, **pair)
    assert {token for row in inputs for token in row[1:-1]} == {pair["tokenizer"].unk_token_id, *range(5, known)}


def test_a_row_in_which_nothing_was_masked_counts_for_nothing():
    pair = models.masked()
    result = tunefork.score(["weak", LONG], method="masked", **pair)
    assert (result.output[0]["tokens"], result.output[0]["logprob"]) == (0, 0)
    assert result.perplexity == pytest.approx(tunefork.score([LONG], method="masked", **pair).perplexity)
    with pytest.raises(TuneforkError, match=r"no token .* was picked"):
        tunefork.score(["weak"], method="masked", **pair)


def test_pll_holds_only_a_few_copies_of_a_long_text_at_once(monkeypatch):
    held, logprobs = [], MaskedModel.logprobs

    def spy(self, queries, targets):
        held.append(len(queries))
        return logprobs(self, queries, targets)

    monkeypatch.setattr(MaskedModel, "logprobs", spy)
    monkeypatch.setattr(Compute, "batch_tokens", 16)
    assert tunefork.score([f"{LONG} {LONG}"], **models.masked()).tokens == sum(held) > 5 * max(held)


def test_copies_that_two_rows_share_are_computed_once(inputs):
    tunefork.score(["the film was good", "the film was bad"], **models.masked())
    assert len(inputs) == 7


def test_pll_word_warns_of_chinese(capsys):
    pair = models.masked()
    tunefork.score(TEXTS, method="pll-word", **pair)
    assert "Chinese" not in capsys.readouterr().err
    for rows in (["饭菜很好吃"] * 2, [pair["tokenizer"]("很好吃")["input_ids"]]):
        tunefork.score(rows, method="pll-word", **pair)
        assert capsys.readouterr().err.count("Chinese") == 1


def test_a_tokenizer_that_cannot_spell_some_of_the_text_gets_a_warning(capsys):
    tunefork.score(["the film was не good"], **models.masked())
    assert "20% of the scored tokens are the unknown token" in capsys.readouterr().err


def test_weights_that_are_not_numbers_are_refused():
    pair = models.masked()
    pair["model"].cls.predictions.bias.data[7] = math.nan
    with pytest.raises(TuneforkError, match="not numbers"):
        tunefork.score(TEXTS, **pair)


@pytest.mark.peer
@pytest.mark.hub
@pytest.mark.parametrize("method", ["pll", "pll-word"])
def test_roberta_agrees_with_minicons(method):
    texts = ["The traveler lost the souvenir.", "Katherine can't help herself.", "Hooliganism, naïvely defined"]
    peer, options = models.minicons("FacebookAI/roberta-base", method)
    expected = peer.sequence_score(texts, reduction=lambda values: values.sum().item(), **options)
    assert column(tunefork.score(texts, model="FacebookAI/roberta-base", method=method)) == close(expected)
