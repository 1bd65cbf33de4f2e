import math

import pytest
import transformers

import tunefork
from tests.language_modeling import models
from tests.language_modeling.models import column
from tests.language_modeling.test_scorer import LONG, close, opening_tokenizer, pair_for
from tunefork import TuneforkError
from tunefork.models.causal import CausalModel


def given(pairs, **options):
    rows = [{"context": prefix, "text": text} for prefix, text in pairs]
    return tunefork.score(rows, prefix="context", per_token=True, **options)


def after(pair, prefix, rest):
    """The log-probabilities of the tokens of `rest`, from a plain loop."""
    before, own = (pair["tokenizer"](text, add_special_tokens=False)["input_ids"] for text in (prefix, rest))
    return models.causal_logprobs(pair, [pair["tokenizer"].bos_token_id, *before, *own])[len(before) :]


@pytest.mark.parametrize("tokenizer", [lambda: None, opening_tokenizer])
def test_a_causal_model_scores_the_text_and_the_space_before_it_given_the_prefix(tokenizer):
    pair = models.causal(tokenizer=tokenizer())
    cases = {
        ("the film", "was good"): ("the film", " was good"),
        ("the film ", "was good"): ("the film", " was good"),
        ("the film", " was good"): ("the film", " was good"),
        ("the film ", " was"): ("the film ", " was"),
        ("the film ", "123"): ("the film", " 123"),
        ("the film\n", "was"): ("the film\n", "was"),
        ("the film", "\nwas"): ("the film", "\nwas"),
        ("the film", ", the end"): ("the film", ", the end"),
        ("the film", ".5"): ("the film", " .5"),
        ("the (", "film)"): ("the (", "film)"),
        ("饭菜", "很好"): ("饭菜", "很好"),
        ("<|end|>the", "film"): ("the" if pair["tokenizer"].bos_token == "<|end|>" else "<|end|>the", " film"),
        ("", "the film"): ("", "the film"),
        (None, "the film"): ("", "the film"),
        ("the film", " "): ("the film", ""),
    }
    result = given(cases, **pair)
    expected = [after(pair, *parts) for parts in cases.values()]
    assert column(result, "token_logprobs") == list(map(close, expected))
    size = sum(len(rest.encode()) for _, rest in cases.values())
    assert result.bits_per_byte == close(-sum(map(sum, expected)) / math.log(2) / size)


@pytest.mark.parametrize(
    ("method", "hidden"),
    [("pll", {4: [], 5: [], 6: []}), ("pll-word", {4: [], 5: [6], 6: []}), ("cover", {4: [6], 5: [], 6: [4]})],
)
def test_a_masked_model_sees_the_whole_prefix_and_predicts_only_the_text(method, hidden):
    pair = models.masked()
    ids = pair["tokenizer"]("the casts was dulled")["input_ids"]  # the cast ##s was dull ##ed
    result = given([("the casts", "was dulled")], method=method, passes=2 if method == "cover" else None, **pair)
    assert result.output[0]["token_logprobs"] == close([models.masked_logprob(pair, ids, *o) for o in hidden.items()])


def test_masked_corrupts_only_the_text():
    pair = models.masked()
    ids = pair["tokenizer"]("the film was good")["input_ids"]
    result = given([("the film", "was good")], method="masked", mask_rate=1.0, random_rate=0.0, keep_rate=0.0, **pair)
    assert column(result) == close([sum(models.masked_logprob(pair, ids, target, [3, 4]) for target in (3, 4))])


def test_a_space_that_is_a_token_without_characters_is_scored_with_the_text():
    result = given([("the ", "123")], **models.masked(tokenizer=models.roberta_tokenizer()))
    assert result.output[0]["token_strings"] == ["Ġ", "1", "2", "3"]


def test_a_token_that_straddles_the_join_is_scored_with_the_text_and_so_are_its_bytes(capsys):
    tokenizer = models.causal()["tokenizer"]
    tokenizer.add_tokens(["很好"])
    pair = models.causal(tokenizer=tokenizer)
    result = given([("饭很", "好吃")], **pair)
    expected = sum(after(pair, "饭", "很好吃"))
    assert (column(result), result.bits_per_byte) == (close([expected]), close(-expected / math.log(2) / 9))
    assert "in 1 of 1 rows one token holds both" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["causal", "pll"])
def test_after_a_long_prefix_tokens_score_as_they_do_in_the_joined_text(method):
    pair, text = pair_for(method, max_position_embeddings=9), "i think this plot was dull and the end was weak"
    whole = tunefork.score([f"{LONG} {text}"], per_token=True, **pair).output[0]["token_logprobs"]
    found = given([(LONG, text)], **pair).output[0]["token_logprobs"]
    assert found == close(whole[len(pair["tokenizer"].tokenize(LONG)) :])


def test_windows_that_hold_only_the_prefix_are_not_run(monkeypatch):
    asked, logprobs = [], CausalModel.logprobs
    monkeypatch.setattr(CausalModel, "logprobs", lambda *given: asked.extend(given[2]) or logprobs(*given))
    given([(LONG, "good")], window=8, **models.causal())
    assert list(map(len, asked)) == [1]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_prefix_that_several_texts_share_is_computed_once(family, monkeypatch):
    read, states, pair = [], CausalModel.states, models.causal(family)
    monkeypatch.setattr(CausalModel, "states", lambda *given: read.append(len(given[1].ids)) or states(*given))
    prefix = "i think this plot was dull and the end"
    pairs = [(prefix, "was good"), ("the", "film"), (prefix, "bad"), (prefix, "was the film")]
    found = column(given(pairs, **pair), "token_logprobs")
    assert found == [close(after(pair, prefix, f" {text}")) for prefix, text in pairs]
    assert sum(read) < 2 * len(pair["tokenizer"].tokenize(prefix))


def test_a_tokenizer_without_offsets_takes_a_prefix_but_cannot_give_words():
    pair = models.causal(tokenizer=transformers.ByT5Tokenizer(bos_token="<s>"))
    assert column(given([("the", "end")], **pair)) == close([sum(after(pair, "the", " end"))])
    with pytest.raises(TuneforkError, match="ByT5Tokenizer does not say which characters"):
        tunefork.score(["the end"], per_word=True, **pair)


def test_a_row_whose_prefix_or_text_cannot_be_read_gets_no_score():
    pairs = [("привет мир", LONG), (LONG, "привет"), ("the film", "was good")]
    result = given(pairs, method="cover", **models.masked())
    assert [value is None for value in column(result)] == [True, True, False]
    with pytest.raises(TuneforkError, match="cannot read the prefixes of"):
        given(pairs[:1] * 3, **models.masked())


def test_the_report_shows_the_text_after_a_long_prefix(tmp_path):
    given([(" ".join([LONG] * 9), "很")], report=tmp_path / "page.html", **models.causal())
    assert '">很</span>' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_text_is_the_column_that_is_not_the_prefix_whatever_their_names():
    pair = models.causal()
    result = tunefork.score([{"text": "the film was", "ending": "good"}], prefix="text", **pair)
    assert column(result) == close([sum(after(pair, "the film was", " good"))])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prefix": "contxt"}, r"no column 'contxt' \(prefix=\)"),
        ({"prefix": "text", "text": "text"}, "both the column 'text'"),
        ({"prefix": "context", "ids": "input_ids"}, "prefix= needs text"),
    ],
)
def test_a_prefix_that_cannot_be_used_is_refused(options, said):
    with pytest.raises(TuneforkError, match=said):
        tunefork.score([{"context": "the", "text": "end", "input_ids": [5, 6]}], **options, **models.causal())


PEER_PAIRS = [
    ("The keys to the cabinet", "are on the table."),
    ("Hooliganism, naïvely defined,", "costs 1,250 euros 😀"),
    ("Q: Who lost the souvenir?\nA:", "Katherine can't say."),
]


@pytest.mark.peer
@pytest.mark.hub
@pytest.mark.parametrize(("name", "method"), models.PEER_MODELS)
def test_scores_given_a_prefix_agree_with_minicons(name, method):
    peer, options = models.minicons(name, method)
    prefixes, texts = map(list, zip(*PEER_PAIRS, strict=True))
    expected = peer.conditional_score(prefixes, texts, reduction=lambda values: values.sum().item(), **options)
    assert column(given(PEER_PAIRS, model=name, method=method)) == close(expected)
