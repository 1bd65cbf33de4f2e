"""Inputs that could be scored as something they are not, and real tokenizers."""

import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork.models.loading import load_tokenizer

TEXTS = ["the film was good", "the end was dull"]


@pytest.fixture(scope="module")
def masked():
    tokenizer = tiny.word_tokenizer()
    return {"model": tiny.build(transformers.AutoModelForMaskedLM, "bert", len(tokenizer)), "tokenizer": tokenizer}


def test_row_numbers_called_ids_and_lists_of_words_give_the_score_of_the_text(masked):
    expected = tunefork.score(TEXTS, **masked).perplexity
    numbered = [{"ids": str(number), "text": text} for number, text in enumerate(TEXTS, 5)]
    assert tunefork.score(numbered, **masked).perplexity == pytest.approx(expected)
    assert tunefork.score([{"text": text.split()} for text in TEXTS], **masked).perplexity == pytest.approx(expected)
    assert tunefork.score(TEXTS, method=None, seed=None, **masked).perplexity == pytest.approx(expected)
    with pytest.raises(tunefork.TuneforkError, match="ids="):
        tunefork.score([{"text": [7, 8, 9]}], text="text", **masked)


def test_ids_that_are_already_masked_get_a_warning(masked, capsys):
    tunefork.score([{"input_ids": masked["tokenizer"]("the [MASK] was good")["input_ids"]}], **masked)
    assert "already hold the mask token" in capsys.readouterr().err


def test_pairs_in_words_that_the_tokenizer_lacks_are_refused(masked):
    with pytest.raises(tunefork.TuneforkError, match="cannot read"):
        tunefork.evaluate_pairs([{"sentence_good": "une histoire", "sentence_bad": "la fin"}], **masked)


def test_bits_per_byte_of_a_tokenizer_that_loses_text_are_refused(tmp_path, generator_folder):
    tokenizer = tiny.word_tokenizer()
    lossy = tiny.save(tmp_path / "lossy", tiny.causal(vocabulary=len(tokenizer)), tokenizer)
    with pytest.raises(tunefork.TuneforkError, match=r"lossy loses 10\.0% of the characters"):
        tunefork.compare(["The Film was good", "the end"], model=generator_folder, against=lossy)
    assert tunefork.compare(["the film was good", "the end"], model=generator_folder, against=lossy).texts == 2


@pytest.mark.parametrize(("words", "expected"), [(["paris", "Paris"], "Paris"), (["paris"], "paris")])
def test_a_bare_vocabulary_with_capitals_is_not_lowered(tmp_path, words, expected):
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "in", *words]))
    assert load_tokenizer(tmp_path, transformers.BertConfig()).tokenize("Paris") == [expected]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("FacebookAI/xlm-roberta-base", "Elle vend des œufs à Zwolle."),
        ("google-bert/bert-base-chinese", "这家店很好吃。"),
        ("answerdotai/ModernBERT-base", "She sells souvenirs in Zwolle."),
    ],
)
@torch.no_grad()
def test_real_tokenizers_score_text_and_its_ids_as_a_plain_loop_over_words_does(name, text):
    narrow = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48, "initializer_range": 0.2}
    torch.manual_seed(0)
    config, tokenizer = transformers.AutoConfig.from_pretrained(name, **narrow), load_tokenizer(name)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    encoded = tokenizer(text)
    ids, words, expected = encoded["input_ids"], encoded.word_ids(), 0.0
    for at in range(1, len(ids) - 1):
        hidden = [tokenizer.mask_token_id if n >= at and words[n] == words[at] else id_ for n, id_ in enumerate(ids)]
        expected += model(torch.tensor([hidden])).logits[0, at].log_softmax(-1)[ids[at]].item()
    for row in ({"text": text}, {"input_ids": ids}):
        result = tunefork.score([row], model=model, tokenizer=tokenizer, method="pll-word")
        assert result.output[0]["logprob"] == pytest.approx(expected, abs=1e-3)
